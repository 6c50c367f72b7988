/** Milliseconds since the drill began. Every time in a timeline is read from one clock. */
export type DrillClock = () => number

/**
 * `new` is a connection for one request. `pooled` is a proxy's pool, which it drops when it learns of the removal.
 * `pinned` is a pool that outlives the removal: it is used until the server closes it.
 */
export const CONNECTION_KINDS = ['new', 'pooled', 'pinned'] as const
export type ConnectionKind = (typeof CONNECTION_KINDS)[number]

/**
 * How an exchange ended on the wire. `answered` is a whole response, of any status. `reset` is a close before the
 * response began, and `truncated` is a close after it began. A run of the feed command counts as `answered` with 200
 * if the command exits 0, and otherwise as `other`.
 */
export const ENDINGS = ['answered', 'refused', 'reset', 'truncated', 'timeout', 'other'] as const
export type Ending = (typeof ENDINGS)[number]

/** An exit code, or the signal that ended the process. */
export type Exit = number | NodeJS.Signals

/** What came back for one attempt at a request. */
export interface AnswerFacts {
  readonly ending: Ending
  /** The HTTP status, or 0 if no response began. */
  readonly status: number
  /** The gRPC status from the trailers of an HTTP/2 response, or from the headers of a trailers-only response. */
  readonly grpcStatus?: number | undefined
  readonly bodyBytes?: number | undefined
  /** Whether a body that began as JSON or as an HTML page also ended as one. Undefined for any other body. */
  readonly document?: 'whole' | 'cut' | undefined
  /**
   * The part that is not what `--expect` states, or what a session needs: `type` is the Content-Type of a stream. The
   * diagnosis also marks the answers that only a stop brought.
   */
  readonly unexpected?: 'status' | 'body' | 'type' | undefined
}

/** One attempt at a request. */
export interface RequestFacts extends AnswerFacts {
  readonly sentAt: number
  readonly endedAt: number
  /** The `id` of the replica that got the request, or 0 for a live URL and for the feed command. */
  readonly replica: number
  /** The request's route, as an index into the setup's `requests`. */
  readonly line: number
  readonly connection: ConnectionKind
  /** The request's connection had carried another request before. */
  readonly reused: boolean
  /** Another attempt with the same id followed. Only a crash drill retries. */
  readonly retried: boolean
}

/**
 * An event in a replica's life. `stopping` is the platform's decision to stop the replica, and `signalled` is the stop
 * signal, after any preStop hook or deregistration. `killed` is the SIGKILL at the end of the grace period, and
 * `crashed` is the SIGKILL of a crash drill.
 */
export type Step = 'started' | 'ready' | 'stopping' | 'signalled' | 'removed' | 'killed' | 'crashed' | 'exited'

export interface ProbeFacts {
  readonly probe: 'ready' | 'live'
  readonly sentAt: number
  readonly endedAt: number
  readonly ending: Ending
  readonly status: number
  /** What a gRPC health check said, such as NOT_SERVING. `status` then holds the equivalent HTTP status. */
  readonly statusName?: string | undefined
}

/** A process of a replica, just before its signal. */
export interface ProcessFacts {
  /** The file name of the process's program, such as `node`, `dash`, `java` or `python3.11`. */
  readonly program: string
  /** The command line. npm, gunicorn and others show their own name here. */
  readonly command: string
  readonly top: boolean
  /** The process holds the socket that listens on the replica's port. */
  readonly listens: boolean
  /** The process has a handler for the stop signal. Node and Go always have one for SIGTERM, even if it only exits. */
  readonly catchesSignal: boolean
  /** The program was built by Go. */
  readonly go: boolean
  /** The command line or `NODE_OPTIONS` names lameduck/register. */
  readonly preloaded: boolean
  /** The process was still running when the top process ended or got SIGKILL. As in a container, it was killed then. */
  survived: boolean
}

export interface ReplicaFacts {
  /** Replicas are numbered from 1, in order of start. */
  readonly id: number
  readonly port: number
  /** The `id` of the replica that this one replaced. */
  readonly replaces: number | undefined
  /** When each step happened, if it did. A worker counts as ready once it has started. */
  readonly at: Partial<Record<Step, number>>
  /** The probe paths, each null if there is none. Without a readiness path, an open port counted as ready. */
  readyPath: string | null
  livePath: string | null
  /** The results of both probes, sent on new connections from `stopping` to the exit. */
  readonly probes: ProbeFacts[]
  /** The top process comes first. The list is empty if the replica was not signalled, or where there is no /proc. */
  processes: ProcessFacts[]
  /** The replica replaced a crashed one, and then exited by itself or never became ready. */
  failedToRestart?: true
  /** When the router's lag ran out. A drill that is short of CPU gets to the removal later. */
  removalDue?: number
  exit?: Exit
  /** The end of the replica's stdout and stderr. */
  output: string
}

/** One WebSocket or event stream that a client kept open. Its handshake is among the requests. */
export interface SessionFacts {
  /** An index into the plan's sessions. */
  readonly line: number
  readonly replica: number
  readonly sentAt: number
  readonly openedAt: number
  readonly endedAt: number
  /**
   * How the session ended.
   * - `goodbye`: with an orderly close frame, or with the end of a stream between events.
   * - `error`: with a close frame whose code reports an error.
   * - `mid-event`: with the end of a stream inside an event.
   * - `cut`: the connection closed with no close frame and no end of the stream.
   * - `left`: the session was still open when the drill was over.
   */
  readonly ending: 'goodbye' | 'error' | 'mid-event' | 'cut' | 'left'
  /** The code of the close frame. */
  readonly code?: number
  /** The session was a visit, whose client meant to leave soon. A visit is recorded only if it ends with an `error`. */
  readonly isVisit?: true
}

export interface LoadFacts {
  /** The requests a second. This is below the plan's rate if the service could not hold that rate. */
  readonly rate: number
  readonly began: number
  /** When the load stopped sending new requests. Retries may follow. */
  readonly ended: number
  /** Requests that left more than 250 ms after they were due, because the drill itself was too busy. */
  readonly late: number
  /** Requests that were never sent, because too many were open or the drill was a second behind. */
  readonly skipped: number
  /** The times when the drill got no CPU, and so sent and saw nothing, for over half a second. */
  readonly stalls: readonly Stall[]
}

export interface Stall {
  readonly from: number
  readonly to: number
}

/** What one effects command printed, once it had settled. Only this drill's own ids count. */
export interface EffectFacts {
  readonly command: string
  /** How many ids the command printed at least once. */
  readonly present: number
  /** Lines that held no id of this drill. */
  readonly foreignLines: number
  /** The acknowledged ids that the command did not print. `duplicated` has the ids that it printed more than once. */
  readonly lost: IdList
  readonly duplicated: IdList
}

export interface IdList {
  readonly count: number
  /** The first few of the ids. */
  readonly examples: readonly string[]
}

export interface EffectsFacts {
  /** Ids whose request got a 2xx, or whose feed command exited 0. */
  readonly acknowledged: number
  /** How many ids are missing from at least one command's output. `duplicated` counts repeated ids in the same way. */
  readonly lost: number
  readonly duplicated: number
  readonly commands: readonly EffectFacts[]
  /** When the output was last seen to change. */
  readonly settledAt: number
  /** When the commands last began to run. */
  readonly watchedUntil: number
}

/** The record of what happened in a drill, which `diagnose` then judges. */
export interface DrillTimeline {
  /** A drill of a live URL has no replicas. */
  readonly replicas: readonly ReplicaFacts[]
  /**
   * The attempts in order of ending. The log can be iterated again, and may hold millions: do not copy it to an array.
   */
  readonly requests: Iterable<RequestFacts>
  readonly load: LoadFacts
  /** The sessions in order of ending. */
  readonly sessions?: readonly SessionFacts[]
  readonly effects: EffectsFacts | undefined
  /** The run of the deploy command, which exited 0. */
  readonly deploy: { readonly began: number; readonly ended: number; readonly output: string } | undefined
}
