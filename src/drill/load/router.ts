import { EventEmitter, once } from 'node:events'
import { setImmediate as nextTurn, setTimeout as sleep } from 'node:timers/promises'
import { within } from '../../common/wait.js'
import type { DrillPlan } from '../plan.js'
import { type Random, seededRandom } from '../random.js'
import type { AnswerFacts, ConnectionKind, RequestFacts } from '../timeline.js'
import { PROTOCOLS } from './protocols.js'
import type { Outgoing, Upstream } from './upstream.js'

export type RequestOutcome = AnswerFacts & Pick<RequestFacts, 'replica' | 'connection' | 'reused'>

/** A higher rate would exhaust the ephemeral ports, and show nothing new about the service. */
const MAX_NEW_CONNECTIONS_PER_SECOND = 200
const MAX_MID_REQUEST_WAIT_MS = 5000
const IDLE_POLL_MS = 10

/**
 * Stands for the load balancer, and sends to the replicas in turn. The router only follows `add` and `remove`: a failed
 * request neither removes a replica nor causes a retry.
 */
export class Router {
  /** The replicas that take new connections. */
  readonly origins = new Map<number, string>()
  readonly #plan: DrillPlan
  readonly #random: Random
  readonly #opened: { replica: number; upstream: Upstream }[] = []
  /** For each kind of connection, the upstreams in the order of their next use. */
  readonly #queues: Record<ConnectionKind, { replica: number; upstream: Upstream }[]> = {
    new: [],
    pooled: [],
    pinned: [],
  }
  readonly #inFlight = new Map<number, number>()
  /** Emits an event, named by the replica's id, for each write request that is sent to that replica. */
  readonly #departures = new EventEmitter()
  #writeLatency = 0

  constructor(plan: DrillPlan) {
    this.#plan = plan
    this.#random = seededRandom(plan.seed, 'connections')
  }

  add(replica: number, origin: string): void {
    this.origins.set(replica, origin)
    for (const kind of this.#plan.connections) {
      const entry = { replica, upstream: PROTOCOLS[this.#plan.protocol].openUpstream(origin, kind) }
      this.#opened.push(entry)
      this.#queues[kind].push(entry)
    }
  }

  remove(id: number): void {
    this.origins.delete(id)
    for (const { replica, upstream } of this.#opened) if (replica === id) upstream.remove()
  }

  /** `isWrite` marks the requests that a crash should interrupt. */
  async send(request: Outgoing, isWrite: boolean): Promise<RequestOutcome> {
    const connection = this.#pickKind()
    let replica = 0
    for (let tries = 0; tries <= PROTOCOLS[this.#plan.protocol].maxResends; tries++) {
      const next = this.#next(connection)
      if (!next) break
      replica = next.replica
      const began = performance.now()
      const answer = await this.follow(replica, next.upstream.send(request), isWrite)
      if (!answer) continue
      if (isWrite && answer.ending === 'answered') this.#writeLatency = performance.now() - began
      return { ...answer, replica, connection }
    }
    return { replica, connection, reused: false, ending: 'refused', status: 0 }
  }

  /** Counts a request as in flight until it is answered. */
  async follow<Result>(replica: number, answering: Promise<Result>, isWrite: boolean): Promise<Result> {
    this.#count(replica, 1)
    if (isWrite) this.#departures.emit(String(replica), answering)
    const answer = await answering
    this.#count(replica, -1)
    return answer
  }

  async untilIdle(replica: number, signal: AbortSignal): Promise<void> {
    while (this.#inFlight.get(replica)) await sleep(IDLE_POLL_MS, undefined, { signal })
  }

  /**
   * Resolves when a write to the replica is about `progress` (0 to 1) of its way through, or gives up after a while.
   */
  async untilMidRequest(replica: number, progress: number): Promise<void> {
    const giveUpAt = performance.now() + MAX_MID_REQUEST_WAIT_MS
    for (let share = progress; performance.now() < giveUpAt; share *= 0.7) {
      const departure = once(this.#departures, String(replica))
      if (!(await within(giveUpAt - performance.now(), departure, { holdProcess: false }))) return
      const [answering] = await departure
      let answered = false
      answering.then(() => {
        answered = true
      })
      // Timers are too coarse for a request that takes a millisecond.
      const moment = performance.now() + share * this.#writeLatency
      if (moment - performance.now() > 5) await sleep(moment - performance.now() - 2)
      do await nextTurn()
      while (performance.now() < moment)
      if (!answered) return
    }
  }

  async destroy(): Promise<void> {
    await Promise.all(this.#opened.map(({ upstream }) => upstream.destroy()))
  }

  #count(replica: number, change: number): void {
    this.#inFlight.set(replica, (this.#inFlight.get(replica) ?? 0) + change)
  }

  #pickKind(): ConnectionKind {
    const { connections, rate } = this.#plan
    const kept = connections.filter((kind) => kind !== 'new')
    const newShare = connections.includes('new')
      ? Math.min(1 / connections.length, MAX_NEW_CONNECTIONS_PER_SECOND / rate)
      : 0
    const draw = this.#random()
    return kept[Math.floor(((draw - newShare) / (1 - newShare)) * kept.length)] ?? 'new'
  }

  #next(kind: ConnectionKind): { replica: number; upstream: Upstream } | undefined {
    const queue = this.#queues[kind]
    let next = queue.shift()
    while (next?.upstream.exhausted) next = queue.shift()
    if (next) queue.push(next)
    return next
  }
}
