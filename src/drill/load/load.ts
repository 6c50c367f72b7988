import { setTimeout as sleep } from 'node:timers/promises'
import type { Ids } from '../ids.js'
import { callsForRetry, failureOf, statusOf } from '../outcomes.js'
import type { DrillPlan } from '../plan.js'
import { seededRandom } from '../random.js'
import type { DrillClock, LoadFacts, RequestFacts, Stall } from '../timeline.js'
import { RequestLog } from './request-log.js'
import type { RequestOutcome } from './router.js'

const LATE_AFTER_MS = 250
const SKIP_AFTER_MS = 1000
/** A longer pause counts as a stall, since a draining service may take it for the end of its traffic. */
const MIN_STALL_MS = 500
/** The load wakes at least this often, so that a stall shows at any rate. */
const MAX_SLEEP_MS = 50
/**
 * At most this many requests leave in one turn of the event loop. A drill that has fallen behind must read responses in
 * between, or it would open a connection for each request that is due, and fall further behind.
 */
const MAX_REQUESTS_PER_TURN = 128
/** A request is retried for this many times the request timeout. */
const RETRY_TIMEOUT_FACTOR = 3
const RETRY_PAUSE_MS = { min: 50, max: 1000 }

export interface LoadSender {
  /** One entry for each route, in the order of the setup's `requests`. */
  readonly lines: readonly { readonly hasId: boolean; send(id: string): Promise<RequestOutcome> }[]
  /** With this many requests open, further requests are skipped. */
  readonly maxOpen: number
  /** Whether a request with an id is sent again until it is answered. */
  readonly retries: boolean
}

interface LoadContext {
  readonly plan: DrillPlan
  readonly sender: LoadSender
  readonly ids: Ids
  readonly clock: DrillClock
  readonly signal: AbortSignal
  fail(error: unknown): void
}

const emptyFacts = (rate: number) => ({ rate, began: 0, ended: 0, late: 0, skipped: 0, stalls: [] as Stall[] })

/** Sends open-loop load: each request leaves when it is due, whatever became of the requests before it. */
export class Load {
  requests = new RequestLog()
  sent = 0
  served = 0
  failed = 0
  readonly #context: LoadContext
  #facts = emptyFacts(0)
  readonly #open = new Set<Promise<unknown>>()
  #timer: NodeJS.Timeout | undefined

  constructor(context: LoadContext) {
    this.#context = context
  }

  /** Starting again after `stop()` forgets the earlier requests, but their ids stay acknowledged. */
  start(rate: number): void {
    const { plan, sender, clock } = this.#context
    const random = seededRandom(plan.seed, 'load')
    const facts = emptyFacts(rate)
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
      if (now - lastAwake > MIN_STALL_MS) facts.stalls.push({ from: lastAwake, to: now })
      lastAwake = now
      const limit = this.sent + MAX_REQUESTS_PER_TURN
      while (due <= now && this.sent < limit) {
        const line = Math.floor(random() * sender.lines.length)
        if (now - due > SKIP_AFTER_MS || this.#open.size >= sender.maxOpen) facts.skipped++
        else {
          if (now - due > LATE_AFTER_MS) facts.late++
          this.#begin(line)
        }
        // Each request leaves at a random time in its own slot, so the rate is exact and no rhythm hides a race.
        due = facts.began + ((++serial + random()) * 1000) / rate
      }
      if (due <= now) setImmediate(sendDue)
      else this.#timer = setTimeout(sendDue, Math.min(due - now, MAX_SLEEP_MS))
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
    const { hasId, send } = sender.lines[line] as LoadSender['lines'][number]
    const serial = hasId ? ids.issue() : undefined
    const id = serial === undefined ? '' : ids.text(serial)
    const giveUpAt = clock() + RETRY_TIMEOUT_FACTOR * plan.requestTimeout
    for (let pause = RETRY_PAUSE_MS.min; ; pause = Math.min(pause * 2, RETRY_PAUSE_MS.max)) {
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
