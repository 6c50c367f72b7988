import type { DrillMode, DrillPlan, SessionLine } from './plan.js'
import type { DrillTimeline, Ending, ReplicaFacts } from './timeline.js'

export type DrillVerdict = 'pass' | 'fail' | 'inconclusive'

/**
 * `grpc` is a grpc-status that stands for a 5xx. `unexpected` is an answer that breaks `--expect`, or that its route
 * gave only during a stop.
 */
export type FailureKind = Exclude<Ending, 'answered'> | '5xx' | 'grpc' | 'unexpected'

/** The plan as reports may show it, with no header value, body or variable. */
export interface Setup extends Omit<DrillPlan, 'env' | 'headers' | 'body'> {
  readonly mode: DrillMode
  readonly headerNames: readonly string[]
}

export interface Evidence {
  /** The replica's id. It is absent if no single replica is to blame. */
  readonly replica?: number
  /** The number of requests, probes or ids. It is 1 for a fact about a process. */
  readonly count: number
  /**
   * When the first of the counted events happened, in milliseconds: from the replica's signal, from its readiness for
   * `ready-too-early`, or from the start of the deploy command. It is absent where time does not apply.
   */
  readonly after?: number
}

export interface DrillFinding {
  readonly id: string
  readonly severity: 'error' | 'warning'
  /** Says in plain text what happened, with the figures. */
  readonly message: string
  /** Says in plain text what to change, in the terms of the service's runtime. */
  readonly fix: string
  readonly evidence: readonly Evidence[]
}

/** How one replica took its stop signal. Times are milliseconds from that signal, and negative before it. */
export interface StopSummary {
  readonly replica: ReplicaFacts
  /** Requests sent before the signal that had not ended by then. */
  readonly inFlight: number
  /** Requests sent to the replica after the signal. */
  readonly late: number
  readonly failed: number
  readonly readinessDown: number | undefined
  readonly lastRequestIn: number | undefined
  readonly lastResponseOut: number | undefined
  readonly exitedAfter: number
  /** When SIGKILL was due. */
  readonly deadline: number
}

/** One SIGKILL of a crash drill. */
export interface CrashSummary {
  readonly replica: ReplicaFacts
  /** Requests that the replica was handling when it was killed. */
  readonly inFlight: number
  /**
   * The time from the kill to the successor's first answer. Undefined for a worker, or if the successor never answered.
   */
  readonly recoveredAfter: number | undefined
}

/** What became of the sessions on one path. Each session in `opened` is in exactly one of the next five counts. */
export interface SessionSummary extends SessionLine {
  readonly opened: number
  readonly goodbye: number
  readonly noGoodbye: number
  /** Sessions that were closed with an error code that the path also gives outside a stop. */
  readonly usualError: number
  /** Sessions that the drill's own SIGKILL ended. */
  readonly killed: number
  readonly openAtEnd: number
  /** How many close frames had each code. */
  readonly closeCodes: Readonly<Record<number, number>>
  /** Counts the failed handshakes of both new and reconnecting clients. */
  readonly failedHandshakes: number
}

export interface Diagnosis {
  /** The timeline that was judged, with each answer that only a stop brought marked as `unexpected`. */
  readonly timeline: DrillTimeline
  /** The verdict is `fail` if any finding is an error. */
  readonly verdict: DrillVerdict
  /** Counts logical requests. An attempt that was retried counts only in `retries`. */
  readonly requests: { readonly sent: number; readonly ok: number; readonly failed: number }
  readonly retries: number
  readonly failures: Record<FailureKind, number>
  /** Answers of 400 to 499 that the route also gives outside a stop. They count as ok. */
  readonly clientErrors: number
  /** The counts of ids, which are all 0 without an effects command. */
  readonly effects: { readonly acknowledged: number; readonly lost: number; readonly duplicated: number }
  /** Milliseconds from the last exit, kill or deploy to the last look at the effects. */
  readonly effectsWatchedFor: number | undefined
  /** The latency of answered requests in milliseconds, `before` the end of the baseline and `during` the rest. */
  readonly p99: { readonly before: number | undefined; readonly during: number | undefined }
  /** Errors come before warnings. */
  readonly findings: readonly DrillFinding[]
  /** Sentences on what this run could not prove, and why. They explain an `inconclusive` verdict. */
  readonly unproven: readonly string[]
  readonly stops: readonly StopSummary[]
  readonly crashes: readonly CrashSummary[]
  readonly sessions: readonly SessionSummary[]
}

/** What `runDrill` resolves to. Secrets are redacted from every text, the service's output included. */
export interface DrillResult extends Diagnosis {
  readonly setup: Setup
}

/** Names routes for a message, as in `GET /, POST /orders`. `lines` are indexes into the setup's `requests`. */
export function routeNames(lines: readonly number[], { requests, target }: Setup): string {
  if (target.kind === 'worker') return 'the feed command'
  return lines.map((line) => `${requests[line]?.method} ${requests[line]?.path}`).join(', ')
}
