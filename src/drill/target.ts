/** A program on this machine, run with no shell. `{port}` in its arguments stands for the replica's port. */
export interface CommandTarget {
  readonly kind: 'command'
  readonly command: readonly string[]
  /** Runs the command as PID 1 of a namespace of its own. */
  readonly pid1: boolean
}

export const ENGINES = ['docker', 'podman'] as const
export type ContainerEngine = (typeof ENGINES)[number]

/** An image that a container engine holds, run with its own entrypoint and user. */
export interface ImageTarget {
  readonly kind: 'image'
  readonly engine: ContainerEngine
  readonly name: string
  readonly id: string
  /** The container's port, which replaces `{port}` in the command. It is 0 for a worker. */
  readonly port: number
  /** Replaces the image's command. An empty list keeps the image's command. */
  readonly command: readonly string[]
  /** Replaces the image's entrypoint, and drops its command. */
  readonly entrypoint: readonly string[] | undefined
  /** The engine's init runs as PID 1. */
  readonly init: boolean
}

/** What each replica runs. */
type ReplicaProgram = CommandTarget | ImageTarget

/** Replicas that have no port, as queue consumers have none. */
interface WorkerTarget {
  readonly kind: 'worker'
  readonly program: ReplicaProgram
  /** A shell command that supplies one piece of work. */
  readonly feed: string
}

/** A service that is running already. No replica is started. */
interface UrlTarget {
  readonly kind: 'url'
  readonly origin: string
  /** The shell command that redeploys the service. */
  readonly deploy: string
}

/** The service that a drill tests, and how the service is run. */
export type Target = ReplicaProgram | WorkerTarget | UrlTarget

/** The flags that choose the target. The command line has already refused every invalid combination of them. */
export interface TargetOptions {
  command?: readonly string[] | undefined
  pid1?: boolean | undefined
  image?: Omit<ImageTarget, 'kind' | 'command'> | undefined
  feed?: string | undefined
  url?: string | undefined
  deploy?: string | undefined
}

export function targetOf({ command = [], pid1 = false, image, feed, url, deploy = '' }: TargetOptions): Target {
  if (url !== undefined) return { kind: 'url', origin: url, deploy }
  const program: ReplicaProgram = image ? { kind: 'image', ...image, command } : { kind: 'command', command, pid1 }
  return feed === undefined ? program : { kind: 'worker', program, feed }
}

export function replicaProgramOf(target: Target): ReplicaProgram | undefined {
  if (target.kind === 'url') return undefined
  return target.kind === 'worker' ? target.program : target
}

export function imageOf(target: Target): ImageTarget | undefined {
  const program = replicaProgramOf(target)
  return program?.kind === 'image' ? program : undefined
}

export function commandOf(target: Target): readonly string[] {
  return replicaProgramOf(target)?.command ?? []
}

/** Whether a replica's top process is PID 1, to which the kernel delivers only the signals that it handles. */
export function runsAsPid1(target: Target): boolean {
  const program = replicaProgramOf(target)
  return program !== undefined && (program.kind === 'image' || program.pid1)
}

/** Copies the target, passing each of its commands through `change`. */
export function mapTexts(target: Target, change: (text: string) => string): Target {
  switch (target.kind) {
    case 'command':
      return { ...target, command: target.command.map(change) }
    case 'image':
      return { ...target, command: target.command.map(change), entrypoint: target.entrypoint?.map(change) }
    case 'worker':
      return { ...target, program: mapTexts(target.program, change) as ReplicaProgram, feed: change(target.feed) }
    case 'url':
      return { ...target, deploy: change(target.deploy) }
  }
}
