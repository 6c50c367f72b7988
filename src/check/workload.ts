import type { ProgramKind } from '../programs/table.js'
import type { Fact, SourcePlace } from './fact.js'

/** What the readers find, with no judgement in it. Times are milliseconds. */
export interface Workload {
  /** `metadata.name`, the Compose service, the ECS container (or Terraform label, if that is computed), or the unit. */
  readonly name: string
  /** For people: `Deployment`, `Compose service`, `ECS container`, `systemd unit`, `Dockerfile`. */
  readonly kind: string
  /** `image` is a Dockerfile that no workload was found to use. Only its signal path is judged. */
  readonly platform: 'kubernetes' | 'ecs' | 'compose' | 'systemd' | 'image'
  readonly at: SourcePlace
  /** From the request to stop, any preStop hook included, to SIGKILL. `Infinity` if there is no limit. */
  readonly grace: Fact<number>
  /** It runs to completion: a Job, a one-shot service. */
  readonly job: boolean
  /** Compose only: it has a command or a profile of its own, and nothing shows that this keeps running. */
  readonly mayBeJob?: boolean
  /** It is built for development, runs source that is mounted from the host, or is only in a development overlay. */
  readonly development?: boolean
  /** ECS only: it can run on Fargate, which limits `stopTimeout`. */
  readonly fargate?: boolean
  /** ECS only: the key that sets `grace`, where a Terraform module defines the container. */
  readonly graceKey?: string | undefined
  /** Kubernetes only: what runs a Knative service, and so decides its grace period. */
  readonly host?: 'knative' | 'cloud-run'
  /** The main one first. Kubernetes lists every ordinary container and native sidecar; the others have one. */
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
  /** Compose's `working_dir`. */
  readonly workdir?: string | undefined
  /** The manifest's overrides of the image's ENTRYPOINT and CMD. For systemd, `entrypoint` is ExecStart. */
  readonly entrypoint?: Fact<readonly string[]> | undefined
  readonly args?: Fact<readonly string[]> | undefined
  /** The platform puts an init in front: `init: true`, `initProcessEnabled`. */
  readonly init?: SourcePlace | undefined
  /** The platform signals every process, as systemd does by default, so no wrapper can lose the signal. */
  readonly signalsAll?: boolean
  stopSignal?: Fact<string> | undefined
  /** Values may be secrets: never show one. Linking adds the image's ENV, and its STOPSIGNAL above. */
  env: ReadonlyMap<string, Fact<string>>
  /** More variables come from somewhere that could not be read, such as a Secret or a missing env_file. */
  readonly moreEnv?: SourcePlace | undefined
  /** Files from ConfigMaps that are mounted into it, or that are named after it. */
  readonly configFiles?: readonly ConfigFile[]
  /** Compose only: the repository's files and folders that are mounted into it. */
  readonly mounts?: readonly Mount[]
  /** Kubernetes only. Undefined if there is no hook; unknown if its length cannot be told. */
  preStop?: Fact<number> | undefined
  /** The shell or the `sleep` that the hook runs. If the image lacks it, linking sets `preStopFails` and a `preStop` of 0. */
  readonly preStopProgram?: string | undefined
  preStopFails?: boolean
  readonly readiness?: Probe | undefined
  readonly liveness?: Probe | undefined
  /** Kubernetes only: the TCP ports that it declares. */
  readonly ports?: readonly number[]
  /** The names of the settings that it has for its user, rights, mounts and limits. */
  readonly runtimeSettings?: readonly string[]
  /** Set if a Service or a load balancer sends it requests. */
  readonly route?: TrafficRoute | undefined

  /** From here on, set by linking. The folder of the source that its image is built from. */
  project?: { readonly folder: string; readonly certain: boolean }
  /** The last stage of its Dockerfile: the outside image that it starts from, and the files that are copied in. */
  built?: {
    readonly base: string
    readonly at: SourcePlace
    readFile(path: string): Omit<ConfigFile, 'name'> | undefined
  }
  /** What the manifest alone says, if linking has added to it. */
  withoutImage?: Pick<WorkloadContainer, 'env' | 'stopSignal'>
  /** What is run: the manifest's overrides, else the Dockerfile's ENTRYPOINT and CMD. */
  command?: { readonly entrypoint: Invocation | undefined; readonly args: Invocation | undefined }
  /** From the first process to the app. Undefined if nothing shows what is run. */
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
  /** Equal for two probes that make the same check. Never shown. */
  readonly identity: string
  /** For an HTTP probe. */
  readonly path: string | undefined
  /** For a gRPC probe. The empty name is the whole server. */
  readonly grpcService?: string | undefined
  readonly port?: number | undefined
}

export interface TrafficRoute {
  /** The Service, or the ECS service's load balancer. */
  readonly at: SourcePlace
  /** The platform keeps the old replica running for a while after routing has left it: ECS, a blue-green Rollout. */
  readonly removedFirst: boolean
  /** Of a load balancer that pools connections straight to the container. */
  readonly idleTimeout?: Fact<number> | undefined
  readonly deregistrationDelay?: Fact<number> | undefined
}

export interface Sidecar {
  readonly name: string
  readonly at: SourcePlace
  /** How long it keeps working, from the request to stop. `Infinity` if the platform stops it after the app. */
  readonly lasts: Fact<number>
  /** What to change so that it outlives the app, in this platform's terms. */
  readonly fix: string
}

/** A shutdown setting in a place where nothing reads it. */
export interface Misplaced {
  readonly key: string
  readonly at: SourcePlace
  /** As in "spec.template.spec.terminationGracePeriodSeconds". */
  readonly belongs: string
}

/** One process on the way from the platform's signal to the app. */
export interface Hop {
  /** Its program's name alone, since arguments can hold secrets. */
  readonly program: string
  readonly at: SourcePlace
  /** `shell` is a shell form or `sh -c`; `script` an entrypoint script; `runner` npm, yarn, mvn and their like. */
  readonly kind: 'init' | 'shell' | 'script' | 'runner' | 'app'
  /** Whether the signal gets past it. `maybe` depends on something unseen, such as which shell `/bin/sh` is. */
  readonly passesSignal: 'yes' | 'no' | 'maybe'
  /** Its command. This may hold secrets: never show it. */
  readonly words?: readonly string[]
  /** Its arguments or its NODE_OPTIONS load `lameduck/register`. */
  readonly preloaded?: boolean
  /** It is the app and PID 1, and its source shows no handler for SIGTERM. */
  readonly ignoresSignal?: boolean
  /** Set unless it passes: one sentence on why not, and one on the change to make. */
  readonly why?: string
  readonly fix?: string
}

export interface App {
  readonly kind: ProgramKind
  /** False if only a name links its source to the container. */
  readonly certain: boolean
  /** How long it waits for its work; for Spring, in one phase. `Infinity` if there is no limit. Undefined if it does not wait. */
  readonly shutdown: Fact<number> | undefined
  /** The name under which `shutdown` is set, for a server that has several. */
  readonly timeoutSetting?: string | undefined
  /** Waits that run one after another, and add up to the longest that it may take to stop. */
  readonly waits: readonly { readonly label: string; readonly time: Fact<number> }[]
  /** Whether it finishes requests in flight. */
  readonly graceful?: Fact<boolean> | undefined
  /** How long it keeps accepting after the signal, at least. */
  readonly drainDelay?: Fact<number> | undefined
  readonly keepAlive?: Fact<number> | undefined
  /** The signal that the base image asks for, if that is known. */
  readonly imageSignal?: Fact<string> | undefined
  /** The signals that begin its graceful stop, named as in SIGTERM. Undefined if they cannot be judged. */
  readonly signals?: Fact<readonly string[]>
  /** lameduck only: where it answers for readiness. */
  readonly readyPath?: Fact<string>
  /** lameduck only: a variable gives the probes a port of their own. */
  readonly hasProbePort?: boolean
  /** `node` only: it depends on lameduck, but nothing loads that. */
  readonly hasUnusedLameduck?: boolean
  /** `node` only: what `shutdown` would be if it were given the preload and no setting. */
  readonly shutdownOncePreloaded?: Fact<number> | undefined
  readonly misplaced: readonly Misplaced[]
  /** The wait that would be added to `waits` if its graceful stop, which is off, were turned on. */
  readonly shutdownOnceGraceful?: Fact<number> | undefined
  /** The release that it must be upgraded to before it can stop gracefully, as in "Spring Boot 2.3". */
  readonly needsUpgradeTo?: string | undefined
  /** A setting that will keep it from starting or is surely a mistake, such as a duration with no unit. */
  readonly invalid?: { readonly at: SourcePlace; readonly problem: string } | undefined
}
