import { isServerError, statusOf } from '../outcomes.js'
import type { FailureKind, Setup } from '../result.js'
import type { RequestFacts } from '../timeline.js'
import type { RouteBacklog } from './backlog.js'
import type { Baseline } from './baseline.js'
import type { FindingId } from './catalog/index.js'
import type { RequestCounts } from './request-counts.js'
import type { ReplicaStop } from './stop.js'

/** A reset this soon after a request may have crossed it on the wire. A later reset cut work that had begun. */
const MAX_CROSSING_MS = 100
/** A busy server may leave a request unread for this long, and so handle a later signal first. */
const MAX_UNREAD_MS = 250
/** Two events this close together may have been seen in either order. */
const SAME_MOMENT_MS = 10

/** What the first passes over a timeline have found, from which causes and findings are derived. */
export interface DiagnosisInput {
  readonly setup: Setup
  readonly counts: RequestCounts
  readonly baseline: Baseline
  readonly stops: ReadonlyMap<number, ReplicaStop>
  /** Set if the drill's rate was more than the service could serve with nothing being stopped. */
  readonly backlog: RouteBacklog | undefined
}

/** Returns the one cause of a lost request, or undefined if the drill's own SIGKILL or overload lost the request. */
export function causeOf(request: RequestFacts, kind: FailureKind, input: DiagnosisInput): FindingId | undefined {
  const { setup, counts, baseline, stops, backlog } = input
  // A backlog explains any loss but a closed port.
  if (backlog && kind !== 'refused') return undefined
  const phase = baseline.phaseOf(request)
  const isUsual = baseline.explains(request.line, phase, kind)
  if (isUsual && counts.isBroken(request.line)) return 'baseline-fails'
  if (counts.gaveUp(request)) return 'never-answered'
  if (setup.mode === 'crash' && setup.target.kind !== 'worker' && phase === 'disturbed') return undefined

  const stop = phase === 'disturbed' ? stops.get(request.replica) : undefined
  // A stray reset in the baseline must not excuse the few requests that an exit cuts off.
  const cutByExit =
    stop &&
    request.ending !== 'answered' &&
    request.endedAt > stop.signalled + stop.summary.exitedAfter - MAX_CROSSING_MS
  if (isUsual && !cutByExit && !baseline.isInBurst(request)) return 'baseline-fails'
  if (phase === 'justReady') return 'ready-too-early'
  if (stop) return causeInStop(request, kind, stop, setup)
  return setup.mode === 'live' ? causeInDeploy(request, kind) : 'request-failed'
}

function causeInStop(request: RequestFacts, kind: FailureKind, stop: ReplicaStop, setup: Setup): FindingId {
  if (stop.signalLost) return 'signal-not-delivered'
  if (request.ending === 'answered') return causeInAnswer(request, kind)
  if (request.endedAt >= (stop.traffic.replica.at.killed ?? Infinity)) return 'grace-exceeded'
  if (stop.earlyKill?.certain && request.endedAt > stop.signalled + stop.summary.exitedAfter - MAX_UNREAD_MS)
    return 'wrapper-kills-early'
  const cause = causeOnTheWire(request, kind, stop)
  // Where only readiness removes a replica, no delay would have been long enough.
  const neverRemoved = setup.removeOn === 'readiness' && stop.stillReady.length > 0
  return neverRemoved && cause === 'no-drain-delay' ? 'readiness-stays-up' : cause
}

function causeOnTheWire(request: RequestFacts, kind: FailureKind, stop: ReplicaStop): FindingId {
  if (kind === 'truncated') return 'truncated-response'
  if (kind === 'refused') return 'no-drain-delay'
  return kind === 'reset' ? causeOfReset(request, stop) : 'request-failed'
}

/** A reset does not say whether the server had read the request, so the first row of the table that applies decides. */
function causeOfReset(request: RequestFacts, stop: ReplicaStop): FindingId {
  const table: [applies: boolean, cause: FindingId][] = [
    // The server had begun to handle the request.
    [wasBeingHandled(request, stop), 'killed-in-flight'],
    // The replica went away within the router's lag, so a longer drain would have served the request.
    [stop.closedEarly && !sentAfterRemoval(request, stop), 'no-drain-delay'],
    // The drain was long enough, but the client was never told to leave its connection.
    [request.reused, 'keep-alive-reset'],
    // A new connection was dropped while the server lived on, so the listener had closed.
    [answeredOthersAfter(request.endedAt, stop), 'no-drain-delay'],
  ]
  return table.find(([applies]) => applies)?.[1] ?? 'killed-in-flight'
}

/** Whether the server had probably begun to handle a request whose connection was reset. */
function wasBeingHandled(request: RequestFacts, stop: ReplicaStop): boolean {
  const { sentAt, endedAt } = request
  const { traffic, signalled, closedEarly } = stop
  const livedOn = answeredOthersAfter(endedAt, stop)
  // A request from before the signal was being handled, unless a busy server closed its connection unread and lived on.
  if (sentAt < signalled) return !(livedOn && signalled - sentAt < MAX_UNREAD_MS)

  const crossedTheClose = endedAt - sentAt <= MAX_CROSSING_MS
  if (crossedTheClose || livedOn || wasClosedAsIdle(request, stop)) return false
  // A replica that went away early counts as having read the request only if it served others well after the signal.
  return !closedEarly || traffic.lastRequestIn > signalled + MAX_CROSSING_MS
}

/**
 * Whether the server closed the request's connection as an idle one. Latency is no guide on a busy machine, so the
 * signs are that the server dropped a kept-alive connection and lived on, or dropped this one well before its exit.
 */
function wasClosedAsIdle(request: RequestFacts, stop: ReplicaStop): boolean {
  if (request.reused && answeredOthersAfter(stop.traffic.firstKeptAliveReset, stop)) return true
  const exitedAt = stop.signalled + stop.summary.exitedAfter
  return sentAfterRemoval(request, stop) && request.endedAt < exitedAt - MAX_CROSSING_MS
}

function answeredOthersAfter(time: number, { traffic }: ReplicaStop): boolean {
  return traffic.lastResponseOut > time + SAME_MOMENT_MS
}

/** Whether a pinned connection carried the request after the router had removed the replica. */
function sentAfterRemoval({ connection, sentAt }: RequestFacts, { traffic }: ReplicaStop): boolean {
  return connection === 'pinned' && sentAt >= (traffic.replica.at.removed ?? Infinity)
}

function causeInAnswer(request: RequestFacts, kind: FailureKind): FindingId {
  if (isServerError(kind)) return 'errors-while-stopping'
  return request.unexpected === 'body' && statusOf(request) < 300 ? 'unexpected-body' : 'unexpected-status'
}

function causeInDeploy(request: RequestFacts, kind: FailureKind): FindingId {
  const { sentAt, endedAt, reused } = request
  if (request.ending === 'answered') return causeInAnswer(request, kind)
  if (kind === 'truncated') return 'truncated-response'
  if (kind === 'refused') return 'no-drain-delay'
  if (kind !== 'reset') return 'request-failed'
  return reused && endedAt - sentAt <= MAX_CROSSING_MS ? 'keep-alive-reset' : 'killed-in-flight'
}
