import { setImmediate as nextTurn } from 'node:timers/promises'
import { Outage } from '../../background/backoff.js'
import { type Duration, parseDuration } from '../../common/duration.js'
import { messageOf, refuseUnknownOptions, requireCount, requireFunctions } from '../../common/errors.js'
import { plural } from '../../common/text.js'
import { within } from '../../common/wait.js'
import type { Component, ComponentContext } from '../../lifecycle/component.js'
import type { Log } from '../../lifecycle/log.js'
import type { Doorbell } from '../doorbell.js'
import type { Backlog, Entry, Outcomes } from './backlog.js'
import { BrokerHealth } from './broker-health.js'
import { askDatabase, Lead } from './relay-lead.js'
import { type Send, Sender, type SenderOptions } from './sender.js'

export interface RelayOptions {
  /** Its name in logs and in the report. Default: `relay`. */
  name?: string
  /** Keys that are sent at once. Default: 50, not counting up to 500 hung sends on each topic. */
  concurrency?: number
  /** For one send, which then counts as failed. Default: 10 s. */
  timeout?: Duration
  /** True if the broker will never take this message. It is then parked. Default: every error is retried. */
  isPermanent?(error: unknown): boolean
}

export const OUTBOX_CHANNEL = ''
const MAX_HUNG_SENDS = 500
const BATCH = { first: 50, largest: 1000, bytes: 16 * 1024 * 1024 }
/** While it drains a backlog with nothing else due, the relay looks for retries and lines only this often. */
const ONLY_READY_MS = 100
const SWEEP_EVERY_MS = 1000
/** Beyond these, one pass's failures are only counted. */
const MOST_IDS_IN_A_WARNING = 5
/** Long enough for every standby to ask for the lead once. */
const STANDBY_CHANCE_MS = 700
const LONGEST_DATABASE_PAUSE_MS = 2000
/** The last pass is a courtesy, and must not keep the process for long. */
const LONGEST_LAST_PASS_MS = 2000

export function relay<Tx>(backlog: Backlog<Tx>, doorbell: Doorbell, send: Send, options: RelayOptions): Component {
  refuseUnknownOptions('relay', options, ['name', 'concurrency', 'timeout', 'isPermanent'])
  const { name = 'relay', isPermanent = () => false } = options
  requireFunctions('relay', { send, isPermanent })
  const concurrency = requireCount('concurrency', options.concurrency ?? 50)
  // A user's own limit may be the broker's, so hung sends count against it too.
  const maxHungSends = options.concurrency === undefined ? MAX_HUNG_SENDS : 0
  const timeout = parseDuration(options.timeout ?? 10_000, 'timeout')
  return new Relay(name, backlog, doorbell, { send, concurrency, maxHungSends, timeout, isPermanent })
}

type Sending = Omit<SenderOptions, 'mayContinue' | 'onRoom'>

/** Each pass records what has been answered, then reads more. Sends stay open across passes, so none waits for one. */
class Relay<Tx> implements Component {
  readonly name: string
  readonly #backlog: Backlog<Tx>
  readonly #doorbell: Doorbell
  readonly #sender: Sender
  readonly #lead: Lead<Tx>
  readonly #health = new BrokerHealth()
  /** A topic's retries take under twice this many slots, which leaves some to first tries. */
  readonly #retriesOfATopic: number
  readonly #counts = { sent: 0, failed: 0, parked: 0 }
  readonly #flushing = new AbortController()
  /** The term in which the sender's entries were read. */
  #term: string | undefined
  #cut = false
  /** Whether the last read may have left rows behind. */
  #crowded = false
  #sendUntil = Number.POSITIVE_INFINITY
  #standByUntil = 0
  #onlyReadyUntil = 0
  #sweep = { at: 0, key: '', seq: 0 }
  #batchSize = BATCH.first
  #running: Promise<void> | undefined

  constructor(name: string, backlog: Backlog<Tx>, doorbell: Doorbell, sending: Sending) {
    this.name = name
    this.#backlog = backlog
    this.#doorbell = doorbell
    this.#lead = new Lead(backlog)
    this.#retriesOfATopic = Math.ceil(sending.concurrency / 3)
    this.#sender = new Sender({
      ...sending,
      mayContinue: () => this.#lead.term === this.#term && performance.now() < this.#sendUntil,
      onRoom: () => doorbell.ring(OUTBOX_CHANNEL),
    })
  }

  start({ log }: ComponentContext): void {
    this.#running = this.#relayUntilFlushed(log)
      .then(() => {
        this.#sender.abandon()
        return this.#lead.resign()
      })
      .catch((err) =>
        log.warn(`${this.name} cannot give up its lead: ${messageOf(err)}`, { component: this.name, err }),
      )
  }

  /** Never fails the stop: what is left stays in the outbox for the next relay. */
  async flush({ timeLeft }: ComponentContext): Promise<void> {
    const share = () => Math.min(timeLeft() / 2, LONGEST_LAST_PASS_MS)
    this.#sendUntil = performance.now() + share()
    this.#flushing.abort()
    this.#doorbell.ring(OUTBOX_CHANNEL)
    await within(share(), this.#running)
    // A send that is cut may be repeated, so the open ones get time to end.
    await within(share(), this.#running)
    this.#cut = true
    this.#sender.abandon()
    this.#doorbell.ring(OUTBOX_CHANNEL)
    await within(share(), this.#running)
  }

  stats(): Record<string, number> {
    return { ...this.#counts }
  }

  async #relayUntilFlushed(log: Log): Promise<void> {
    const outage = new Outage(this.name, log, LONGEST_DATABASE_PAUSE_MS)
    const { signal } = this.#flushing
    // A stop rings the bell instead, since the last passes must still wait for their open sends.
    const never = new AbortController().signal
    for (let over = false; !over; ) {
      // Only a pass that begins in the flush phase is sure to see what the last request published.
      const last = signal.aborted
      try {
        await this.#doorbell.lookThenWait(OUTBOX_CHANNEL, never, async () => {
          const wasSending = this.#sender.isSending
          const found = await this.#runPass(log, last)
          outage.over()
          over = last && !found && !wasSending && !this.#sender.isSending
          return found || over || undefined
        })
        // A synchronous driver and sender would otherwise never let a signal in.
        await nextTurn()
      } catch (error) {
        // A write that got no answer may still arrive, and must then be refused.
        this.#lead.endTerm()
        this.#sender.abandon()
        await outage.failed('use the outbox', error, signal)
        over = last
      }
    }
  }

  /** Resolves to whether it found anything to do. */
  async #runPass(log: Log, last: boolean): Promise<boolean> {
    const [lead, sender, health] = [this.#lead, this.#sender, this.#health]
    if (!last && (await this.#standsBy())) return false
    await lead.refresh({ now: last && !lead.term })
    const { term } = lead
    if (term !== this.#term) {
      sender.abandon()
      sender.collect()
      this.#term = term
    }
    if (!term) return false

    const outcomes = sender.collect()
    // What is answered from here on is not in the record, so the read must pass over it.
    const unsent = sender.unsent()
    if (!(await this.#record(term, outcomes, log))) return true
    if (this.#cut || performance.now() >= this.#sendUntil) return false
    if (
      !last &&
      health.seemsCutOff(this.#crowded) &&
      unsent.every((entry) => entry.attempts > 0 || health.isDown(entry.topic))
    ) {
      await this.#stepDown(term, log)
      return false
    }
    if (performance.now() >= this.#sweep.at) {
      const key = await askDatabase(() => this.#backlog.sweepLines(term, this.#sweep.key))
      const seq = await askDatabase(() => this.#backlog.sweepErrors(this.#sweep.seq))
      this.#sweep = { at: performance.now() + SWEEP_EVERY_MS, key, seq }
    }
    if (!sender.hasRoom) return false

    const count = this.#batchSize
    const onlyReady = performance.now() < this.#onlyReadyUntil
    const entries = await this.#read(count, unsent, onlyReady)
    this.#crowded = entries.length >= count
    if (this.#cut) return false
    if (entries.length > 0) this.#batchSize = fittingBatch(entries, count)
    const plain = this.#crowded && entries.every(({ state, blocked }) => state === 'ready' && !blocked)
    if (!plain) this.#onlyReadyUntil = 0
    else if (!onlyReady) this.#onlyReadyUntil = performance.now() + ONLY_READY_MS
    const found = sender.take(entries, this.#crowded)
    if (this.#crowded) await sender.awaitBatch()
    return found || onlyReady
  }

  #read(count: number, unsent: Entry[], onlyReady = false): Promise<Entry[]> {
    const resting = this.#health.resting()
    const retrying = this.#sender.retrying()
    for (const topic of new Set(retrying)) {
      if (retrying.filter((other) => other === topic).length >= this.#retriesOfATopic) resting.push(topic)
    }
    const retries = this.#retriesOfATopic
    const taken = unsent.map(({ seq }) => seq)
    return askDatabase(() =>
      this.#backlog.next({ count, retries, taken, clogged: this.#sender.clogged(), resting, onlyReady }),
    )
  }

  /** Resolves to whether the term goes on. */
  async #record(term: string, outcomes: Outcomes, log: Log): Promise<boolean> {
    if (outcomes.done.length + outcomes.failed.length + outcomes.held.length === 0) return true
    if (!(await askDatabase(() => this.#backlog.record(term, outcomes)))) {
      this.#lead.endTerm()
      return false
    }
    this.#health.note(outcomes)
    this.#report(outcomes, log)
    return true
  }

  /** It may be only this replica that cannot reach the broker, so the others get a chance to lead. */
  async #stepDown(term: string, log: Log): Promise<void> {
    this.#sender.abandon()
    await this.#record(term, this.#sender.collect(), log)
    await this.#lead.resign()
    this.#health.steppedDown()
    this.#standByUntil = performance.now() + STANDBY_CHANCE_MS
  }

  /** One bad message looks like an outage while there is no other, so a new message that may get through ends this. */
  async #standsBy(): Promise<boolean> {
    if (performance.now() >= this.#standByUntil) return false
    const entries = await this.#read(BATCH.first, [])
    if (!entries.some(({ state, blocked, topic }) => state === 'ready' && !blocked && !this.#health.isDown(topic)))
      return true
    this.#standByUntil = 0
    return false
  }

  #report({ done, failed }: Outcomes, log: Log): void {
    const { name } = this
    const parked = failed.filter(({ retryIn }) => retryIn === undefined)
    const retried = failed.filter(({ retryIn }) => retryIn !== undefined)
    this.#counts.sent += done.filter(({ state }) => state !== 'discarded').length
    this.#counts.failed += retried.length
    this.#counts.parked += parked.length
    for (const { entry, cause } of parked) {
      log.error(`${name} parked message ${named(entry)}: ${messageOf(cause)}`, { component: name, err: cause })
    }
    if (retried.length === 0) return
    const worst = retried.sort((a, b) => b.entry.attempts - a.entry.attempts).slice(0, MOST_IDS_IN_A_WARNING)
    const err = worst[0]?.cause
    const ids = worst.map(({ entry }) => named(entry)).join(', ') + (retried.length > worst.length ? ', …' : '')
    const messages = plural(retried.length, 'message')
    log.warn(`${name} cannot send ${messages}, and will try again: ${messageOf(err)}; ${ids}`, { component: name, err })
  }
}

const named = ({ id, topic }: Entry) => `${id} (${topic})`

/** Grows gently, since the next rows may be much larger than the last. */
function fittingBatch(entries: Entry[], last: number): number {
  const meanBytes = entries.reduce((sum, { bytes }) => sum + bytes, 1) / entries.length
  const wanted = entries.length >= last ? last * 2 : last
  return Math.ceil(Math.min(wanted, BATCH.largest, BATCH.bytes / meanBytes))
}
