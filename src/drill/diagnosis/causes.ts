import { isServerError, statusOf } from '../outcomes.js'
import type { FailureKind, Setup } from '../result.js'
import type { RequestFacts } from '../timeline.js'
import type { Backlog } from './backlog.js'
import type { Baseline } from './baseline.js'
import type { FindingId } from './catalog/index.js'
import type { Census } from './census.js'
import type { Stop } from './stop.js'

/** A reset this soon after a request may have crossed it on the wire. A later reset cut work that had begun. */
const CROSSING = 100
/** A busy server may leave a request unread for this long, and so handle a later signal first. */
const UNREAD = 250
/** Two events this close together may have been seen in either order. */
const SAME_MOMENT = 10

export interface Scene {
  readonly setup: Setup
  readonly census: Census
  readonly baseline: Baseline
  readonly stops: ReadonlyMap<number, Stop>
  /** Set if the drill's rate was more than the service could serve with nothing being stopped. */
  readonly backlog: Backlog | undefined
}

/** Returns the one cause of a lost request, or undefined if the drill's own SIGKILL or overload lost the request. */
export function causeOf(request: RequestFacts, kind: FailureKind, scene: Scene): FindingId | undefined {
  const { setup, census, baseline, stops, backlog } = scene
  // A backlog explains any loss but a closed port.
  if (backlog && kind !== 'refused') return undefined
  const phase = baseline.phaseOf(request)
  const usual = baseline.explains(request.line, phase, kind)
  if (usual && census.isBroken(request.line)) return 'baseline-fails'
  if (census.gaveUp(request)) return 'never-answered'
  if (setup.mode === 'crash' && setup.target.kind !== 'worker' && phase === 'disturbed') return undefined

  const stop = phase === 'disturbed' ? stops.get(request.replica) : undefined
  // A stray reset in the baseline must not excuse the few requests that an exit cuts off.
  const cutByExit =
    stop && request.ending !== 'answered' && request.endedAt > stop.signalled + stop.summary.exitedAfter - CROSSING
  if (usual && !cutByExit && !baseline.isInBurst(request)) return 'baseline-fails'
  if (phase === 'young') return 'ready-too-early'
  if (stop) return causeInStop(request, kind, stop, setup)
  return setup.mode === 'live' ? causeInDeploy(request, kind) : 'request-failed'
}

function causeInStop(request: RequestFacts, kind: FailureKind, stop: Stop, setup: Setup): FindingId {
  if (stop.unheard) return 'signal-not-delivered'
  if (request.ending === 'answered') return causeInAnswer(request, kind)
  if (request.endedAt >= (stop.traffic.replica.at.killed ?? Infinity)) return 'grace-exceeded'
  if (stop.earlyKill?.certain && request.endedAt > stop.signalled + stop.summary.exitedAfter - UNREAD)
    return 'wrapper-kills-early'
  const cause = causeOnTheWire(request, kind, stop)
  // Where only readiness removes a replica, no delay would have been long enough.
  const neverLeft = setup.removeOn === 'readiness' && stop.stillReady.length > 0
  return neverLeft && cause === 'no-drain-delay' ? 'readiness-stays-up' : cause
}

function causeOnTheWire(request: RequestFacts, kind: FailureKind, stop: Stop): FindingId {
  const { sentAt, endedAt, reused, connection } = request
  const { traffic, signalled, closedEarly } = stop
  const outlivedRemoval = connection === 'pinned' && sentAt >= (traffic.replica.at.removed ?? Infinity)
  if (kind === 'truncated') return 'truncated-response'
  if (kind === 'refused') return 'no-drain-delay'
  if (kind !== 'reset') return 'request-failed'

  const brief = endedAt - sentAt <= CROSSING
  const wentOnAnswering = traffic.lastResponseOut > endedAt + SAME_MOMENT
  // Latency is no guide on a busy machine. A server seen to drop kept-alive connections and live on dropped this too.
  const dismissed =
    (reused && traffic.lastResponseOut > traffic.firstKeptAliveReset + SAME_MOMENT) ||
    (outlivedRemoval && endedAt < signalled + stop.summary.exitedAfter - CROSSING)
  const wasTaken =
    sentAt < signalled
      ? !(wentOnAnswering && signalled - sentAt < UNREAD)
      : !brief && !wentOnAnswering && !dismissed && (!closedEarly || traffic.lastRequestIn > signalled + CROSSING)
  if (wasTaken) return 'killed-in-flight'
  if (closedEarly && !outlivedRemoval) return 'no-drain-delay'
  if (reused) return 'keep-alive-reset'
  return wentOnAnswering ? 'no-drain-delay' : 'killed-in-flight'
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
  return reused && endedAt - sentAt <= CROSSING ? 'keep-alive-reset' : 'killed-in-flight'
}
