import { setTimeout as sleep } from 'node:timers/promises'
import type { Ids } from '../ids.js'
import { callsForRetry, failureOf, statusOf } from '../outcomes.js'
import type { Plan } from '../plan.js'
import { seededRandom } from '../random.js'
import type { Clock, LoadFacts, RequestFacts, Stall } from '../timeline.js'
import { RequestLog } from './request-log.js'
import type { Outcome } from './router.js'

const LATE = 250
const HOPELESSLY_LATE = 1000
/** A longer pause counts as a stall, since a draining service may take it for the end of its traffic. */
const STALL = 500
/** The load wakes at least this often, so that a stall shows at any rate. */
const LONGEST_SLEEP = 50
/**
 * At most this many requests leave in one turn of the event loop. A drill that has fallen behind must read responses in
 * between, or it would open a connection for each request that is due, and fall further behind.
 */
const LONGEST_BURST = 128
/** A request is retried for this many times the request timeout. */
const RETRY_FOR = 3
const RETRY_PAUSE = { first: 50, longest: 1000 }

export interface Sender {
  readonly lines: readonly { readonly hasId: boolean; send(id: string): Promise<Outcome> }[]
  readonly mostOpen: number
  /** Whether a request with an id is sent again until it is answered. */
  readonly retries: boolean
}

interface LoadContext {
  readonly plan: Plan
  readonly sender: Sender
  readonly ids: Ids
  readonly clock: Clock
  readonly signal: AbortSignal
  fail(error: unknown): void
}

const noFacts = (rate: number) => ({ rate, began: 0, ended: 0, late: 0, skipped: 0, stalls: [] as Stall[] })

/** Sends open-loop load: each request leaves when it is due, whatever became of the requests before it. */
export class Load {
  requests = new RequestLog()
  sent = 0
  served = 0
  failed = 0
  readonly #context: LoadContext
  #facts = noFacts(0)
  readonly #open = new Set<Promise<unknown>>()
  #timer: NodeJS.Timeout | undefined

  constructor(context: LoadContext) {
    this.#context = context
  }

  /** Starting again after `stop()` forgets the earlier requests, but their ids stay acknowledged. */
  start(rate: number): void {
    const { plan, sender, clock } = this.#context
    const random = seededRandom(plan.seed, 'load')
    const facts = noFacts(rate)
    this.#facts = facts
    this.requests = new RequestLog()
    this.sent = this.served = this.failed = 0
    facts.began = clock()
    let serial = 0
    let due = facts.began
    let lastAwake = facts.began
    const sendDue = () => {
      if (facts.ended) return
      const now = clock()
      if (now - lastAwake > STALL) facts.stalls.push({ from: lastAwake, to: now })
      lastAwake = now
      const limit = this.sent + LONGEST_BURST
      while (due <= now && this.sent < limit) {
        const line = Math.floor(random() * sender.lines.length)
        if (now - due > HOPELESSLY_LATE || this.#open.size >= sender.mostOpen) facts.skipped++
        else {
          if (now - due > LATE) facts.late++
          this.#begin(line)
        }
        // Each request leaves at a random time in its own slot, so the rate is exact and no rhythm hides a race.
        due = facts.began + ((++serial + random()) * 1000) / rate
      }
      if (due <= now) setImmediate(sendDue)
      else this.#timer = setTimeout(sendDue, Math.min(due - now, LONGEST_SLEEP))
    }
    sendDue()
  }

  /** Counts a request that went out beside the load, as a session's handshake does. */
  add(request: RequestFacts): void {
    this.sent++
    this[failureOf(request) ? 'failed' : 'served']++
    this.requests.add(request)
  }

  /** Stops sending, and resolves when every request is in the log. */
  async stop(): Promise<LoadFacts> {
    clearTimeout(this.#timer)
    this.#facts.ended ||= this.#context.clock()
    await Promise.all(this.#open)
    return this.#facts
  }

  #begin(line: number): void {
    this.sent++
    const request: Promise<unknown> = this.#attemptUntilAnswered(line).then(
      () => this.#open.delete(request),
      this.#context.fail,
    )
    this.#open.add(request)
  }

  async #attemptUntilAnswered(line: number): Promise<void> {
    const { plan, sender, ids, clock, signal } = this.#context
    const { hasId, send } = sender.lines[line] as Sender['lines'][number]
    const serial = hasId ? ids.issue() : undefined
    const id = serial === undefined ? '' : ids.text(serial)
    const giveUpAt = clock() + RETRY_FOR * plan.requestTimeout
    for (let pause = RETRY_PAUSE.first; ; pause = Math.min(pause * 2, RETRY_PAUSE.longest)) {
      const sentAt = clock()
      const outcome = await send(id)
      const endedAt = clock()
      const failed = failureOf(outcome) !== undefined
      const retried = hasId && sender.retries && callsForRetry(outcome) && endedAt < giveUpAt
      this.requests.add({ ...outcome, sentAt, endedAt, line, retried })
      if (!failed) this.served++
      if (!retried) {
        if (failed) this.failed++
        if (serial !== undefined && outcome.ending === 'answered' && statusOf(outcome) < 300) ids.acknowledge(serial)
        return
      }
      await sleep(pause, undefined, { signal })
    }
  }
}
