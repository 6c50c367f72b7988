import { formatDuration } from '../../common/duration.js'
import { plural } from '../../common/text.js'
import { describeStatus, failureOf, noFailures } from '../outcomes.js'
import type { Evidence, FailureKind } from '../result.js'
import type { DrillTimeline, RequestFacts, Stall } from '../timeline.js'
import type { FindingId } from './catalog/index.js'
import { causeOf, type DiagnosisInput } from './causes.js'

/** The lost requests that share a cause. */
export class Loss {
  count = 0
  /** How many of the requests the drill may have lost itself, by falling behind. */
  suspect = 0
  readonly kinds = noFailures()
  readonly lines = new Set<number>()
  readonly #replicas = new Map<number, { count: number; first: number }>()
  readonly #answers = new Map<string, number>()

  add(request: RequestFacts, kind: FailureKind, after: number): void {
    const { replica, line } = request
    const answer = describeAnswer(request)
    this.#answers.set(answer, (this.#answers.get(answer) ?? 0) + 1)
    this.count++
    this.kinds[kind]++
    this.lines.add(line)
    const share = this.#replicas.get(replica) ?? { count: 0, first: after }
    share.count++
    share.first = Math.min(share.first, after)
    this.#replicas.set(replica, share)
  }

  get evidence(): Evidence[] {
    return [...this.#replicas]
      .sort(([a], [b]) => a - b)
      .map(([replica, { count, first }]) => ({
        ...(replica !== 0 && { replica }),
        count,
        ...(Number.isFinite(first) && { after: first }),
      }))
  }

  /** Describes the answers, as in `10 requests got 302, 2 requests got 404`. */
  get answers(): string {
    return [...this.#answers].map(([answer, count]) => `${plural(count, 'request')} got ${answer}`).join(', ')
  }

  /** Describes the loss, as in `12 requests (10 refused, 2 reset)`. */
  toString(): string {
    const kinds = Object.entries(this.kinds).filter(([, count]) => count > 0)
    const parts = kinds.map(([kind, count]) => (kinds.length > 1 ? `${count} ${kind}` : kind))
    return `${plural(this.count, 'request')} (${parts.join(', ')})`
  }

  /** Gives the time of the first loss as a clause, such as `, the first 3ms after SIGTERM`. */
  first(origin: string): string {
    const first = Math.min(...this.evidence.map(({ after }) => after ?? Infinity))
    return Number.isFinite(first) ? `, the first ${formatDuration(Math.max(first, 0))} after ${origin}` : ''
  }
}

function describeAnswer(request: RequestFacts): string {
  const status = describeStatus(request)
  if (request.unexpected === 'type') return `${status} with a Content-Type other than text/event-stream`
  if (request.unexpected !== 'body' || request.status >= 300) return status
  return `${status} with ${request.bodyBytes === 0 ? 'an empty body' : 'a cut or wrong body'}`
}

/** Groups the lost requests by cause. No request counts under two causes. */
export function attributeLosses(
  { requests, deploy, load }: DrillTimeline,
  input: DiagnosisInput,
): Map<FindingId, Loss> {
  const losses = new Map<FindingId, Loss>()
  if (input.counts.requests.failed + input.counts.retries === 0) return losses
  for (const request of requests) {
    if (request.retried) continue
    const kind = failureOf(request) ?? (input.counts.gaveUp(request) ? 'other' : undefined)
    const cause = kind && causeOf(request, kind, input)
    if (!kind || !cause) continue
    const at = input.counts.traffic.get(request.replica)?.replica.at
    const origin = cause === 'ready-too-early' ? at?.ready : (at?.signalled ?? deploy?.began)
    const after = origin === undefined || cause === 'baseline-fails' ? Infinity : request.endedAt - origin
    const loss = losses.get(cause) ?? new Loss()
    loss.add(request, kind, after)
    const inStop = cause !== 'baseline-fails' && isSuspect(request, input, load.stalls)
    if (inStop || timedOutInStall(request, load.stalls)) loss.suspect++
    losses.set(cause, loss)
  }
  return losses
}

/**
 * Whether the drill itself may have caused the loss. A drill that is short of CPU sends to a stopping replica for
 * longer than the lag, or pauses so long that the replica takes the traffic to have ended.
 */
function isSuspect(
  { replica, sentAt, connection, reused }: RequestFacts,
  { stops }: DiagnosisInput,
  stalls: readonly Stall[],
) {
  const stop = stops.get(replica)
  if (!stop) return false
  const outlivesRemoval = connection === 'pinned' && reused
  if (!outlivesRemoval && sentAt > (stop.traffic.replica.removalDue ?? Infinity)) return true
  return stalls.some((stall) => stall.to <= sentAt && isMostlyAfter(stall, stop.signalled))
}

/** After a stall, the drill's timeouts fire before it reads the answers that arrived meanwhile. */
function timedOutInStall({ ending, sentAt, endedAt }: RequestFacts, stalls: readonly Stall[]): boolean {
  return ending === 'timeout' && stalls.some(({ from, to }) => from < endedAt && to > sentAt)
}

/** Whether most of a stall came after the signal. A stall that ended just after the signal hardly affects the stop. */
export function isMostlyAfter({ from, to }: Stall, signalled: number): boolean {
  return to - signalled > (to - from) / 2
}
