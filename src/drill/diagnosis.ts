import type { Ending, ReplicaFacts, RequestFacts, Timeline } from './timeline.js'

export type FailureKind = Exclude<Ending, 'answered'> | '5xx'

export interface Counts {
  sent: number
  ok: number
  failed: number
}

/** How one replica took its signal. Times are milliseconds from that signal. */
export interface StopSummary {
  readonly replica: ReplicaFacts
  /** Requests sent before the signal that had not ended by then. */
  inFlight: number
  /** Requests that the router sent after the signal. */
  late: number
  failed: number
  readonly exitedAfter: number
}

export interface Diagnosis {
  readonly verdict: 'pass' | 'fail'
  readonly requests: Counts
  readonly failures: Record<FailureKind, number>
  /** Answers of 400 to 499. They count as ok: the service was there to give them. */
  readonly clientErrors: number
  readonly stops: readonly StopSummary[]
}

export function failureOf({ ending, status }: RequestFacts): FailureKind | undefined {
  if (ending !== 'answered') return ending
  return status >= 500 ? '5xx' : undefined
}

export function diagnose(timeline: Timeline): Diagnosis {
  const requests = { sent: 0, ok: 0, failed: 0 }
  const failures = { refused: 0, reset: 0, truncated: 0, timeout: 0, '5xx': 0, other: 0 }
  let clientErrors = 0
  for (const request of timeline.requests) {
    const failure = failureOf(request)
    requests.sent++
    requests[failure ? 'failed' : 'ok']++
    if (failure) failures[failure]++
    else if (request.status >= 400) clientErrors++
  }
  const verdict = requests.failed > 0 ? 'fail' : 'pass'
  return { verdict, requests, failures, clientErrors, stops: summarizeStops(timeline) }
}

function summarizeStops({ replicas, requests }: Timeline): StopSummary[] {
  const stops = new Map<number, { signalled: number; summary: StopSummary }>()
  for (const replica of replicas) {
    const { signalled, exited } = replica.at
    if (signalled === undefined || exited === undefined) continue
    const summary = { replica, inFlight: 0, late: 0, failed: 0, exitedAfter: exited - signalled }
    stops.set(replica.id, { signalled, summary })
  }
  for (const request of requests) {
    const stop = stops.get(request.replica)
    if (!stop || request.endedAt < stop.signalled) continue
    stop.summary[request.sentAt < stop.signalled ? 'inFlight' : 'late']++
    if (failureOf(request)) stop.summary.failed++
  }
  return [...stops.values()].map(({ summary }) => summary)
}
