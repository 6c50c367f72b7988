/** Milliseconds since the drill began. Every time in a timeline is read from one clock. */
export type Clock = () => number

export const CONNECTION_KINDS = ['new', 'pooled'] as const
export type ConnectionKind = (typeof CONNECTION_KINDS)[number]

/** How an exchange ended on the wire. `answered` is a whole response, of any status. */
export const ENDINGS = ['answered', 'refused', 'reset', 'truncated', 'timeout', 'other'] as const
export type Ending = (typeof ENDINGS)[number]

export interface RequestFacts {
  readonly sentAt: number
  readonly endedAt: number
  /** The `id` of the replica that it was sent to. */
  readonly replica: number
  /** An index into the plan's paths. */
  readonly path: number
  readonly connection: ConnectionKind
  readonly ending: Ending
  /** 0 if no response began. */
  readonly status: number
}

export type Step = 'started' | 'ready' | 'signalled' | 'removed' | 'killed' | 'exited'

export interface ReplicaFacts {
  /** Counts from 1, in order of start. */
  readonly id: number
  readonly port: number
  /** When each step happened, if it did. `killed` is the SIGKILL at the end of the grace period. */
  readonly at: Partial<Record<Step, number>>
  /** The path that showed it ready, or null if only the open port did. */
  readyPath?: string | null
  /** The exit code, or the signal that ended it. */
  exit?: number | NodeJS.Signals
  /** The end of its stdout and stderr. */
  output: string
}

/** What happened, with no judgement in it. */
export interface Timeline {
  readonly replicas: readonly ReplicaFacts[]
  /** In order of ending. It can be iterated more than once. */
  readonly requests: Iterable<RequestFacts>
}
