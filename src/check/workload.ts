import type { ProgramKind } from '../programs/table.js'
import type { Fact, SourcePlace } from './fact.js'

/** The facts about one deployed unit, which the readers gather and the rules judge. Times are milliseconds. */
export interface Workload {
  /** `metadata.name`, the Compose service, the ECS container (or Terraform label, if that is computed), or the unit. */
  readonly name: string
  /** The kind as reports show it: `Deployment`, `Compose service`, `ECS container`, `systemd unit` or `Dockerfile`. */
  readonly kind: string
  /** `image` is a Dockerfile that no workload was found to use. Only its signal path is judged. */
  readonly platform: 'kubernetes' | 'ecs' | 'compose' | 'systemd' | 'image'
  readonly at: SourcePlace
  /**
   * The time from the request to stop until SIGKILL, including any preStop hook. It is `Infinity` if there is no limit.
   */
  readonly grace: Fact<number>
  /** The workload runs to completion, as a Job or a one-shot service does. */
  readonly job: boolean
  /** Compose only: the service has a command or a profile of its own, and nothing shows that it keeps running. */
  readonly mayBeJob?: boolean
  /**
   * The workload is built for development, runs source that is mounted from the host, or is only in a development
   * overlay.
   */
  readonly development?: boolean
  /** ECS only: the task can run on Fargate, which limits `stopTimeout`. */
  readonly fargate?: boolean
  /** ECS only: the key that sets `grace`, where a Terraform module defines the container. */
  readonly graceKey?: string | undefined
  /** Kubernetes only: the platform that runs a Knative service, and so decides its grace period. */
  readonly host?: 'knative' | 'cloud-run'
  /**
   * The main container is first. Kubernetes lists every ordinary container and native sidecar, and other platforms have
   * one container.
   */
  readonly containers: readonly WorkloadContainer[]
  /** Proxies that the app's traffic or database connections pass through, injected ones included. */
  readonly sidecars: readonly Sidecar[]
  readonly misplaced: readonly Misplaced[]
}

export interface WorkloadContainer {
  readonly name: string
  readonly at: SourcePlace
  readonly role: 'app' | 'sidecar'
  readonly image: string | undefined
  /** Compose's `build`, with paths from the root. */
  readonly build?: { readonly context: string; readonly dockerfile: string; readonly target: string | undefined }
  /** The working directory, if the deployment overrides the image's. */
  readonly workdir?: string | undefined
  /** The manifest's overrides of the image's ENTRYPOINT and CMD. For systemd, `entrypoint` is ExecStart. */
  readonly entrypoint?: Fact<readonly string[]> | undefined
  readonly args?: Fact<readonly string[]> | undefined
  /** The platform puts an init in front: `init: true`, `initProcessEnabled`. */
  readonly init?: SourcePlace | undefined
  /** The platform signals every process, as systemd does by default, so no wrapper can lose the signal. */
  readonly signalsAll?: boolean
  stopSignal?: Fact<string> | undefined
  /**
   * Values may be secrets, and must never be shown. Linking adds the image's ENV here, and its STOPSIGNAL to
   * `stopSignal`.
   */
  env: ReadonlyMap<string, Fact<string>>
  /** The place that adds variables which could not be read, such as a Secret or a missing env_file. */
  readonly moreEnv?: SourcePlace | undefined
  /** The files of ConfigMaps that are mounted into the container, or that are named after it. */
  readonly configFiles?: readonly ConfigFile[]
  /** Compose only: the repository's files and folders that are mounted into the container. */
  readonly mounts?: readonly Mount[]
  /** Kubernetes only: the length of the preStop hook, which may be unknown. It is undefined if there is no hook. */
  preStop?: Fact<number> | undefined
  /**
   * The shell or the `sleep` that the hook runs. If the image lacks that program, linking sets `preStopFails` and a
   * `preStop` of 0.
   */
  readonly preStopProgram?: string | undefined
  preStopFails?: boolean
  readonly readiness?: Probe | undefined
  readonly liveness?: Probe | undefined
  /** Kubernetes only: the TCP ports that the container declares. */
  readonly ports?: readonly number[]
  /** The names of the container's settings for its user, rights, mounts and limits. */
  readonly runtimeSettings?: readonly string[]
  /** The route exists if a Service or a load balancer sends requests to the container. */
  readonly route?: TrafficRoute | undefined

  /** The folder of the source that the image is built from. Linking sets this field and the fields below it. */
  project?: { readonly folder: string; readonly certain: boolean }
  /**
   * The Dockerfile's stage that is deployed: the outside image that it starts from, and the files that are copied in.
   */
  built?: {
    readonly base: string
    readonly at: SourcePlace
    readFile(path: string): Omit<ConfigFile, 'name'> | undefined
  }
  /** The variables and the stop signal of the manifest alone, kept if linking has added the image's. */
  withoutImage?: Pick<WorkloadContainer, 'env' | 'stopSignal'>
  /** The command that is run: the manifest's overrides, or else the Dockerfile's ENTRYPOINT and CMD. */
  command?: { readonly entrypoint: Invocation | undefined; readonly args: Invocation | undefined }
  /** The processes from the first in the container to the app. The path is undefined if nothing shows what is run. */
  signalPath?: readonly Hop[]
  /** The command or the variable that has Node load `lameduck/register`. */
  preloadedAt?: SourcePlace | undefined
  app?: App
}

export interface Invocation {
  readonly words: readonly string[]
  readonly at: SourcePlace
}

export interface ConfigFile {
  readonly name: string
  readonly text: string
  /** Where the text's first line is. */
  readonly at: SourcePlace
}

export interface Mount {
  /** A path from the root. */
  readonly source: string
  /** An absolute path in the container. */
  readonly target: string
}

export interface Probe {
  readonly at: SourcePlace
  /** The identity is equal for two probes that make the same check. It may hold secrets, and is never shown. */
  readonly identity: string
  /** The path of an HTTP probe. */
  readonly path: string | undefined
  /** The service that a gRPC probe asks about. The empty name means the whole server. */
  readonly grpcService?: string | undefined
  readonly port?: number | undefined
}

export interface TrafficRoute {
  /** The place of the Service, or of the ECS service's load balancer. */
  readonly at: SourcePlace
  /** The platform stops routing to a replica well before it stops the replica, as ECS and a blue-green Rollout do. */
  readonly removedFirst: boolean
  /** The idle timeout of a load balancer that pools connections straight to the container. */
  readonly idleTimeout?: Fact<number> | undefined
  readonly deregistrationDelay?: Fact<number> | undefined
}

export interface Sidecar {
  readonly name: string
  readonly at: SourcePlace
  /**
   * How long the sidecar keeps working after the request to stop. The time is `Infinity` if the platform stops the app
   * first.
   */
  readonly lasts: Fact<number>
  /** Says, in this platform's terms, how to make the sidecar outlive the app. */
  readonly fix: string
}

/** A shutdown setting in a place where nothing reads it. */
export interface Misplaced {
  readonly key: string
  readonly at: SourcePlace
  /** The setting's correct place, as in "spec.template.spec.terminationGracePeriodSeconds". */
  readonly belongs: string
}

/** One process on the way from the platform's signal to the app. */
export interface Hop {
  /** The program's name without its arguments, which can hold secrets. */
  readonly program: string
  readonly at: SourcePlace
  /** `shell` is a shell form or `sh -c`; `script` an entrypoint script; `runner` npm, yarn, mvn and their like. */
  readonly kind: 'init' | 'shell' | 'script' | 'runner' | 'app'
  /**
   * Whether the signal gets past this process. `maybe` depends on something unseen, such as which shell `/bin/sh` is.
   */
  readonly passesSignal: 'yes' | 'no' | 'maybe'
  /** The process's command. It may hold secrets, and must never be shown. */
  readonly words?: readonly string[]
  /** The process's arguments or its NODE_OPTIONS load `lameduck/register`. */
  readonly preloaded?: boolean
  /** The deployment or a script has chosen the process's working directory, which may not be the image's. */
  readonly hasOwnWorkdir?: boolean
  /** The process is the app and PID 1, and its source shows no handler for SIGTERM. */
  readonly ignoresSignal?: boolean
  /** If the signal may be lost here, `why` says why in one sentence, and `fix` says what to change. */
  readonly why?: string
  readonly fix?: string
}

export interface App {
  readonly kind: ProgramKind
  /** This is false if the app's source is linked by a guess, or if something unread could override its settings. */
  readonly certain: boolean
  /**
   * How long the app waits for its work, which for Spring is the time for one phase. The time is `Infinity` if there is
   * no limit, and undefined if the app does not wait.
   */
  readonly shutdown: Fact<number> | undefined
  /** The name under which `shutdown` is set, for a server that has several names for its timeout. */
  readonly timeoutSetting?: string | undefined
  /** The waits run one after another, and add up to the longest time that the app may take to stop. */
  readonly waits: readonly { readonly label: string; readonly time: Fact<number> }[]
  /** Whether the app finishes requests in flight. */
  readonly graceful?: Fact<boolean> | undefined
  /** The minimum time for which the app keeps accepting after the signal. */
  readonly drainDelay?: Fact<number> | undefined
  readonly keepAlive?: Fact<number> | undefined
  /** The signal that the base image asks for, if that is known. */
  readonly imageSignal?: Fact<string> | undefined
  /**
   * The signals that begin the app's graceful stop, named as in SIGTERM. They are undefined if they cannot be judged.
   */
  readonly signals?: Fact<readonly string[]>
  /** lameduck only: the path of the readiness probe. */
  readonly readyPath?: Fact<string>
  /** lameduck only: a variable gives the probes a port of their own. */
  readonly hasProbePort?: boolean
  /** lameduck only: a dependency or a variable names it, but the files do not show that the app loads it. */
  readonly isAssumed?: boolean
  /** `node` only: lameduck is among the dependencies, but the app does not load it. */
  readonly hasUnusedLameduck?: boolean
  /** `node` only: the value that `shutdown` would have with the preload and no further setting. */
  readonly shutdownOncePreloaded?: Fact<number> | undefined
  readonly misplaced: readonly Misplaced[]
  /** The wait that would be added to `waits` if the app's graceful stop, which is off, were turned on. */
  readonly shutdownOnceGraceful?: Fact<number> | undefined
  /** The release that the app needs before it can stop gracefully, as in "Spring Boot 2.3". */
  readonly needsUpgradeTo?: string | undefined
  /** A setting that keeps the app from starting or is surely a mistake, such as a duration with no unit. */
  readonly invalid?: { readonly at: SourcePlace; readonly problem: string } | undefined
}
