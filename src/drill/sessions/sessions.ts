import { pause } from '../../common/wait.js'
import type { Load, LoadSender } from '../load/load.js'
import type { RequestOutcome, Router } from '../load/router.js'
import type { DrillPlan, SessionLine } from '../plan.js'
import { type Random, seededRandom } from '../random.js'
import type { DrillClock, ReplicaFacts, SessionFacts } from '../timeline.js'
import { Handshakes, type OpenSession } from './handshake.js'

/** On average, clients connect at least this far apart, so that they do not overflow a listen queue. */
const SPACING_MS = 1
const MIN_RECONNECT_MS = 100
const MAX_RECONNECT_MS = 1000
const RECONNECT_JITTER_MS = 400
/** A client backs off after a session that was shorter than this, as it does after a failure. */
const STABLE_MS = 1000
const VISIT_INTERVAL_MS = 100
/**
 * A visit is a new client that opens a session and leaves. On a WebSocket it stays this long, because a server may
 * accept the connection, look the client up, and only then refuse it.
 */
const VISIT_MS = 250
const MAX_OPEN_HANDSHAKES = 10_000
/** A server that turns every handshake away must not be asked for ever. */
const MAX_REFUSALS = 100
const POLL_MS = 10
/** The waits at the end are counted in polls, so that a stall cannot use them up. */
const MAX_POLLS = 200

interface SessionsContext {
  readonly plan: DrillPlan
  readonly router: Router
  readonly clock: DrillClock
  readonly signal: AbortSignal
  fail(error: unknown): void
}

/** The clients of one path. */
interface PathClients {
  /** An index into the plan's sessions. */
  readonly index: number
  readonly line: SessionLine
  /** For each replica, the number of sessions that are open or being opened. */
  readonly held: Map<number, number>
  visits: number
}

interface HandshakeAttempt {
  readonly outcome: RequestOutcome
  readonly session: OpenSession | undefined
}

/**
 * Clients that keep a session open, and reconnect when it ends. Each handshake goes into the log of requests, so one
 * that fails is diagnosed as any lost request is.
 */
export class Sessions {
  readonly #context: SessionsContext
  readonly #handshakes: Handshakes
  readonly #groups: PathClients[]
  readonly #random: Random
  readonly #facts: SessionFacts[] = []
  readonly #open = new Map<OpenSession, Omit<SessionFacts, 'endedAt' | 'ending'>>()
  /** Handshakes in flight, and the first reconnect of each client whose session has ended. */
  readonly #pending = new Set<Promise<unknown>>()
  #load: Load | undefined
  #stopping = false

  constructor(context: SessionsContext) {
    const { plan } = context
    this.#context = context
    this.#handshakes = new Handshakes(plan)
    this.#groups = plan.sessions.map((line, index) => ({ index, line, held: new Map(), visits: 0 }))
    this.#random = seededRandom(plan.seed, 'sessions')
  }

  /** Sends visits as the load, for a drill that has no ordinary request. */
  get sender(): LoadSender {
    const lines = this.#groups.map((group) => ({ hasId: false, send: () => this.#visit(group) }))
    return { lines, maxOpen: MAX_OPEN_HANDSHAKES, retries: false }
  }

  /** Resolves once every client has tried to connect. Later handshakes are added to `load`. */
  async start(load: Load): Promise<void> {
    const { plan, fail } = this.#context
    let delay = 0
    for (const group of this.#groups) {
      for (let client = 0; client < plan.sessionCount; client++, delay += SPACING_MS)
        this.#keep(group, delay).catch(fail)
    }
    await Promise.all(this.#pending)
    this.#load = load
    if (plan.requests.length > 0) for (const group of this.#groups) this.#keepVisiting(group).catch(fail)
  }

  /** Waits for the sessions of exited replicas to end, and for their clients to reconnect. No client connects later. */
  async settle(replicas: readonly ReplicaFacts[]): Promise<void> {
    const gone = new Set(replicas.filter(({ exit }) => exit !== undefined).map(({ id }) => id))
    await this.#pollWhile(() => [...this.#open.values()].some(({ replica }) => gone.has(replica)))
    this.#stopping = true
    await Promise.all(this.#pending)
  }

  /** Closes the sessions that are still open, and resolves to the record of all sessions. */
  async close(): Promise<SessionFacts[]> {
    for (const session of this.#open.keys()) {
      this.#record(session, { ending: 'left' })
      session.leave()
    }
    await this.#pollWhile(() => this.#handshakes.remaining > 0)
    return this.#facts
  }

  destroy(): void {
    this.#stopping = true
    this.#handshakes.destroy()
  }

  async #keep(group: PathClients, firstDelay: number): Promise<void> {
    const { plan, clock, signal } = this.#context
    const jitter = Math.max(RECONNECT_JITTER_MS, plan.sessionCount * SPACING_MS)
    const resume: Record<string, string> = {}
    let backoff = MIN_RECONNECT_MS
    for (let delay = firstDelay; !this.#stopping; delay = backoff + this.#random() * jitter) {
      const held = await this.#track(pause(delay, signal).then(() => this.#hold(group, resume)))
      backoff = Math.min(backoff * 2, MAX_RECONNECT_MS)
      if (!held) continue
      const { session, replica, openedAt } = held
      this.#record(session, await session.ended)
      count(group.held, replica, -1)
      Object.assign(resume, session.resumeHeaders?.())
      if (clock() - openedAt > STABLE_MS) backoff = MIN_RECONNECT_MS
    }
  }

  /** Connects to the replica with the fewest sessions, as load balancers do, so that every stop meets some sessions. */
  async #hold(group: PathClients, resume: Record<string, string>) {
    const { router, clock } = this.#context
    const heldBy = (replica: number) => group.held.get(replica) ?? 0
    const [replica = 0] = [...router.origins.keys()].sort((a, b) => heldBy(a) - heldBy(b))
    const sentAt = clock()
    count(group.held, replica, 1)
    const { outcome, session } = await this.#attempt(group, replica, resume)
    this.#log(group, sentAt, outcome)
    if (!session) return void count(group.held, replica, -1)
    const facts = { line: group.index, replica, sentAt, openedAt: clock() }
    this.#open.set(session, facts)
    return { session, ...facts }
  }

  /** Keeps new clients arriving during a stop. Reconnects alone would not show that a replica refuses them too soon. */
  async #keepVisiting(group: PathClients): Promise<void> {
    const { clock, signal, fail } = this.#context
    while (!this.#stopping && !signal.aborted) {
      const sentAt = clock()
      this.#track(this.#visit(group).then((outcome) => this.#log(group, sentAt, outcome))).catch(fail)
      await pause(VISIT_INTERVAL_MS, signal)
    }
  }

  /** Opens a short session with the next replica in turn, and resolves to the handshake's outcome at once. */
  async #visit(group: PathClients): Promise<RequestOutcome> {
    const { router, clock, fail } = this.#context
    const replicas = [...router.origins.keys()]
    const replica = replicas[group.visits++ % replicas.length] ?? 0
    const sentAt = clock()
    const { outcome, session } = await this.#attempt(group, replica)
    if (session && group.line.kind === 'websocket') {
      this.#stayBriefly(session, { line: group.index, replica, sentAt, openedAt: clock() }).catch(fail)
    } else session?.leave()
    return outcome
  }

  async #stayBriefly(session: OpenSession, facts: Omit<SessionFacts, 'endedAt' | 'ending'>): Promise<void> {
    const timer = setTimeout(session.leave, VISIT_MS)
    const end = await session.ended
    clearTimeout(timer)
    if (end.ending === 'error') this.#facts.push({ ...facts, ...end, endedAt: this.#context.clock(), isVisit: true })
  }

  async #attempt({ line }: PathClients, replica: number, resume?: Record<string, string>): Promise<HandshakeAttempt> {
    const { plan, router, signal } = this.#context
    const sent = { replica, connection: 'new', reused: false } as const
    const origin = router.origins.get(replica)
    for (let tries = 0; origin && tries < MAX_REFUSALS && !signal.aborted; tries++) {
      const answering = this.#handshakes.send(line, origin, resume)
      const handshake = await router.follow(replica, answering, plan.requests.length === 0)
      if (!handshake) continue
      const { session, ending, status, unexpected } = handshake
      return { session, outcome: { ...sent, ending, status, unexpected } }
    }
    return { session: undefined, outcome: { ...sent, ending: 'refused', status: 0 } }
  }

  #log({ index }: PathClients, sentAt: number, outcome: RequestOutcome): void {
    const { plan, clock } = this.#context
    this.#load?.add({ ...outcome, sentAt, endedAt: clock(), line: plan.requests.length + index, retried: false })
  }

  #record(session: OpenSession, end: Pick<SessionFacts, 'ending' | 'code'>): void {
    const facts = this.#open.get(session)
    if (facts) this.#facts.push({ ...facts, ...end, endedAt: this.#context.clock() })
    this.#open.delete(session)
  }

  #track<Value>(work: Promise<Value>): Promise<Value> {
    this.#pending.add(work)
    return work.finally(() => this.#pending.delete(work))
  }

  async #pollWhile(condition: () => boolean): Promise<void> {
    for (let polls = 0; polls < MAX_POLLS && condition(); polls++) await pause(POLL_MS, this.#context.signal)
  }
}

function count(counts: Map<number, number>, key: number, change: number): void {
  counts.set(key, (counts.get(key) ?? 0) + change)
}
