import { callsForRetry, failureOf, noFailures, statusOf } from '../outcomes.js'
import type { CrashSummary, Setup } from '../result.js'
import type { DrillTimeline, ReplicaFacts, RequestFacts } from '../timeline.js'
import { Histogram } from './histogram.js'

/** What the requests to one replica show. Times are on the timeline's clock, and infinite for what never happened. */
export class ReplicaTraffic {
  /** The requests in flight at the replica's signal or crash. `late` counts the requests sent after that. */
  inFlight = 0
  late = 0
  failed = 0
  firstRefusal = Number.POSITIVE_INFINITY
  firstKeptAliveReset = Number.POSITIVE_INFINITY
  firstResponseOut = Number.POSITIVE_INFINITY
  lastRequestIn = Number.NEGATIVE_INFINITY
  lastResponseOut = Number.NEGATIVE_INFINITY
  /** For each route, when the first successful request was sent, and whether a request failed before any signal. */
  readonly firstSuccess: number[] = []
  readonly failedUndisturbed: boolean[] = []
  readonly replica: ReplicaFacts
  readonly disturbedAt: number

  constructor(replica: ReplicaFacts) {
    this.replica = replica
    this.disturbedAt = replica.at.signalled ?? replica.at.crashed ?? Number.POSITIVE_INFINITY
  }

  add({ sentAt, endedAt, ending, line, reused }: RequestFacts, failed: boolean): void {
    if (!failed) this.firstSuccess[line] = Math.min(this.firstSuccess[line] ?? sentAt, sentAt)
    if (ending === 'answered') {
      this.firstResponseOut = Math.min(this.firstResponseOut, endedAt)
      this.lastResponseOut = Math.max(this.lastResponseOut, endedAt)
      this.lastRequestIn = Math.max(this.lastRequestIn, sentAt)
    }
    if (endedAt < this.disturbedAt) {
      if (failed) this.failedUndisturbed[line] = true
      return
    }
    if (sentAt < this.disturbedAt) this.inFlight++
    else this.late++
    if (failed) this.failed++
    if (ending === 'reset' && reused) this.firstKeptAliveReset = Math.min(this.firstKeptAliveReset, endedAt)
    if (ending === 'refused') this.firstRefusal = Math.min(this.firstRefusal, endedAt)
  }
}

interface RouteCounts {
  ok: number
  retries: number
  undisturbedOk: number
  undisturbedFailed: number
}

/** Counts the requests by outcome, route and replica. This is the first pass over them, and it judges nothing. */
export class RequestCounts {
  readonly requests = { sent: 0, ok: 0, failed: 0 }
  readonly failures = noFailures()
  readonly latency = { before: new Histogram(), during: new Histogram() }
  readonly routes: RouteCounts[]
  readonly traffic: ReadonlyMap<number, ReplicaTraffic>
  /** When the first replacement, kill or deploy began. */
  readonly baselineEnd: number
  retries = 0
  clientErrors = 0

  constructor({ replicas, requests, deploy }: DrillTimeline, setup: Setup) {
    this.routes = setup.requests.map(() => ({
      ok: 0,
      retries: 0,
      undisturbedOk: 0,
      undisturbedFailed: 0,
    }))
    this.traffic = new Map(replicas.map((replica) => [replica.id, new ReplicaTraffic(replica)]))
    const changes = replicas.flatMap(({ at, replaces }) => [
      at.stopping,
      at.signalled,
      at.crashed,
      replaces === undefined ? undefined : at.started,
    ])
    this.baselineEnd = Math.min(...[deploy?.began, ...changes].filter((time) => time !== undefined))
    for (const request of requests) this.#add(request)
  }

  /** Returns the time from which a signal, a crash or a deploy could affect the request. */
  disturbedAt({ replica }: Pick<RequestFacts, 'replica'>): number {
    return this.traffic.get(replica)?.disturbedAt ?? this.baselineEnd
  }

  isUndisturbed(request: Pick<RequestFacts, 'replica' | 'endedAt'>): boolean {
    return request.endedAt < this.disturbedAt(request)
  }

  /** Whether the route failed every time that it was tried with nothing being stopped. */
  isBroken(line: number): boolean {
    const route = this.routes[line]
    return route !== undefined && route.undisturbedOk === 0 && route.undisturbedFailed > 0
  }

  /**
   * Whether this was the last attempt at a request that is retried, and its answer still called for another attempt.
   */
  gaveUp(request: RequestFacts): boolean {
    if (request.retried || !this.routes[request.line]?.retries) return false
    return callsForRetry(request)
  }

  crashes(): CrashSummary[] {
    const all = [...this.traffic.values()]
    return all.flatMap(({ replica, inFlight }) => {
      if (replica.at.crashed === undefined) return []
      const back = all.find((next) => next.replica.replaces === replica.id)?.firstResponseOut
      const recoveredAfter = back !== undefined && Number.isFinite(back) ? back - replica.at.crashed : undefined
      return [{ replica, inFlight, recoveredAfter }]
    })
  }

  #add(request: RequestFacts): void {
    const { sentAt, endedAt, line } = request
    const failure = failureOf(request)
    const route = this.routes[line]
    this.traffic.get(request.replica)?.add(request, failure !== undefined)
    if (route && this.isUndisturbed(request)) route[failure ? 'undisturbedFailed' : 'undisturbedOk']++
    if (request.ending === 'answered') {
      this.latency[endedAt < this.baselineEnd ? 'before' : 'during'].add(endedAt - sentAt)
    }
    if (request.retried) {
      this.retries++
      if (route) route.retries++
      return
    }
    this.requests.sent++
    this.requests[failure ? 'failed' : 'ok']++
    if (failure) {
      this.failures[failure]++
      return
    }
    if (route) route.ok++
    if (statusOf(request) >= 400) this.clientErrors++
  }
}
