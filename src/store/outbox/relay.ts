import { setImmediate as nextTurn } from 'node:timers/promises'
import { Outage } from '../../background/backoff.js'
import { type Duration, parseDuration } from '../../common/duration.js'
import { messageOf, refuseUnknownOptions, requireCount, requireFunctions } from '../../common/errors.js'
import { plural } from '../../common/text.js'
import { within } from '../../common/wait.js'
import type { Component, ComponentContext } from '../../lifecycle/component.js'
import type { Log } from '../../lifecycle/log.js'
import type { WorkNotifier } from '../work-notifier.js'
import type { BacklogEntry, OutboxBacklog, SendOutcomes } from './backlog.js'
import { BrokerHealth } from './broker-health.js'
import { RelayLead, withinLease } from './relay-lead.js'
import { OutboxSender, type SenderOptions, type SendMessage } from './sender.js'

export interface RelayOptions {
  /** The relay's name in logs and in the report. Default: `relay`. */
  name?: string
  /** How many keys are sent at once. Default: 50, not counting up to 500 hung sends on each topic. */
  concurrency?: number
  /** How long one send may take before it counts as failed. Default: 10 s. */
  timeout?: Duration
  /**
   * Return true if the broker will never take this message. The message is then parked until you retry or discard it.
   * Default: every error is retried.
   */
  isPermanent?(error: unknown): boolean
}

export const OUTBOX_CHANNEL = ''
const MAX_HUNG_SENDS = 500
const BATCH = { first: 50, max: 1000, bytes: 16 * 1024 * 1024 }
/** While the relay drains a backlog with nothing else due, it looks for retries and lines only this often. */
const ONLY_READY_MS = 100
const SWEEP_EVERY_MS = 1000
/** A warning names this many of a pass's failed messages, and only counts the rest. */
const MAX_IDS_PER_WARNING = 5
/** A relay that steps down stands by this long, so that every other relay can ask for the lead once. */
const STANDBY_CHANCE_MS = 700
const MAX_DATABASE_PAUSE_MS = 2000
/** The last pass is optional, since the next relay sends what is left, so it must not keep the process for long. */
const MAX_LAST_PASS_MS = 2000

export function relay<Tx>(
  backlog: OutboxBacklog<Tx>,
  notifier: WorkNotifier,
  send: SendMessage,
  options: RelayOptions,
): Component {
  refuseUnknownOptions('relay', options, ['name', 'concurrency', 'timeout', 'isPermanent'])
  const { name = 'relay', isPermanent = () => false } = options
  requireFunctions('relay', { send, isPermanent })
  const concurrency = requireCount('concurrency', options.concurrency ?? 50)
  // A user's own limit may be the broker's, so hung sends count against it too.
  const maxHungSends = options.concurrency === undefined ? MAX_HUNG_SENDS : 0
  const timeout = parseDuration(options.timeout ?? 10_000, 'timeout')
  return new Relay(name, backlog, notifier, { send, concurrency, maxHungSends, timeout, isPermanent })
}

type SendSettings = Omit<SenderOptions, 'mayContinue' | 'onRoom'>

/**
 * The relay runs in passes. Each pass records the sends that have been answered, and then reads more rows. Sends stay
 * open across passes, so no pass waits for a slow send.
 */
class Relay<Tx> implements Component {
  readonly name: string
  readonly #backlog: OutboxBacklog<Tx>
  readonly #notifier: WorkNotifier
  readonly #sender: OutboxSender
  readonly #lead: RelayLead<Tx>
  readonly #health = new BrokerHealth()
  /** A topic's retries take under twice this many slots, which leaves some slots to first tries. */
  readonly #maxRetriesPerTopic: number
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

  constructor(name: string, backlog: OutboxBacklog<Tx>, notifier: WorkNotifier, sending: SendSettings) {
    this.name = name
    this.#backlog = backlog
    this.#notifier = notifier
    this.#lead = new RelayLead(backlog)
    this.#maxRetriesPerTopic = Math.ceil(sending.concurrency / 3)
    this.#sender = new OutboxSender({
      ...sending,
      mayContinue: () => this.#lead.term === this.#term && performance.now() < this.#sendUntil,
      onRoom: () => notifier.notify(OUTBOX_CHANNEL),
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

  /**
   * Runs the last passes. The flush never fails the stop, because unsent messages stay in the outbox for the next
   * relay.
   */
  async flush({ timeLeft }: ComponentContext): Promise<void> {
    const share = () => Math.min(timeLeft() / 2, MAX_LAST_PASS_MS)
    this.#sendUntil = performance.now() + share()
    this.#flushing.abort()
    this.#notifier.notify(OUTBOX_CHANNEL)
    await within(share(), this.#running)
    // A send that is cut may be repeated, so the open sends get time to end.
    await within(share(), this.#running)
    this.#cut = true
    this.#sender.abandon()
    this.#notifier.notify(OUTBOX_CHANNEL)
    await within(share(), this.#running)
  }

  stats(): Record<string, number> {
    return { ...this.#counts }
  }

  async #relayUntilFlushed(log: Log): Promise<void> {
    const outage = new Outage(this.name, log, MAX_DATABASE_PAUSE_MS)
    const { signal } = this.#flushing
    // A stop notifies the channel and does not abort this wait, since the last passes must still wait for their open
    // sends.
    const never = new AbortController().signal
    for (let over = false; !over; ) {
      // Only a pass that begins in the flush phase is sure to see what the last request published.
      const last = signal.aborted
      try {
        await this.#notifier.pollOrWait(OUTBOX_CHANNEL, never, async () => {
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

  /** Resolves to whether the pass found anything to do. */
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
    // A send that is answered from here on is not in the record below, so the next read must skip its row.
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
      const key = await withinLease(() => this.#backlog.sweepLines(term, this.#sweep.key))
      const seq = await withinLease(() => this.#backlog.sweepErrors(this.#sweep.seq))
      this.#sweep = { at: performance.now() + SWEEP_EVERY_MS, key, seq }
    }
    if (!sender.hasRoom) return false

    const count = this.#batchSize
    const onlyReady = performance.now() < this.#onlyReadyUntil
    const entries = await this.#read(count, unsent, onlyReady)
    this.#crowded = entries.length >= count
    if (this.#cut) return false
    if (entries.length > 0) this.#batchSize = nextBatchSize(entries, count)
    const plain = this.#crowded && entries.every(({ state, blocked }) => state === 'ready' && !blocked)
    if (!plain) this.#onlyReadyUntil = 0
    else if (!onlyReady) this.#onlyReadyUntil = performance.now() + ONLY_READY_MS
    const found = sender.take(entries, this.#crowded)
    if (this.#crowded) await sender.awaitBatch()
    return found || onlyReady
  }

  #read(count: number, unsent: BacklogEntry[], onlyReady = false): Promise<BacklogEntry[]> {
    const resting = this.#health.resting()
    const retrying = this.#sender.retrying()
    for (const topic of new Set(retrying)) {
      if (retrying.filter((other) => other === topic).length >= this.#maxRetriesPerTopic) resting.push(topic)
    }
    const retries = this.#maxRetriesPerTopic
    const taken = unsent.map(({ seq }) => seq)
    return withinLease(() =>
      this.#backlog.next({ count, retries, taken, clogged: this.#sender.clogged(), resting, onlyReady }),
    )
  }

  /** Resolves to whether the term goes on. */
  async #record(term: string, outcomes: SendOutcomes, log: Log): Promise<boolean> {
    if (outcomes.done.length + outcomes.failed.length + outcomes.held.length === 0) return true
    if (!(await withinLease(() => this.#backlog.record(term, outcomes)))) {
      this.#lead.endTerm()
      return false
    }
    this.#health.note(outcomes)
    this.#report(outcomes, log)
    return true
  }

  /** Gives up the lead for a moment, since this replica may be the only one that cannot reach the broker. */
  async #stepDown(term: string, log: Log): Promise<void> {
    this.#sender.abandon()
    await this.#record(term, this.#sender.collect(), log)
    await this.#lead.resign()
    this.#health.steppedDown()
    this.#standByUntil = performance.now() + STANDBY_CHANCE_MS
  }

  /**
   * Resolves to whether the relay still stands by after stepping down. A lone bad message looks like an outage, so a
   * new message that may get through ends the standby.
   */
  async #standsBy(): Promise<boolean> {
    if (performance.now() >= this.#standByUntil) return false
    const entries = await this.#read(BATCH.first, [])
    if (!entries.some(({ state, blocked, topic }) => state === 'ready' && !blocked && !this.#health.isDown(topic)))
      return true
    this.#standByUntil = 0
    return false
  }

  #report({ done, failed }: SendOutcomes, log: Log): void {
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
    const worst = retried.sort((a, b) => b.entry.attempts - a.entry.attempts).slice(0, MAX_IDS_PER_WARNING)
    const err = worst[0]?.cause
    const ids = worst.map(({ entry }) => named(entry)).join(', ') + (retried.length > worst.length ? ', …' : '')
    const messages = plural(retried.length, 'message')
    log.warn(`${name} cannot send ${messages}, and will try again: ${messageOf(err)}; ${ids}`, { component: name, err })
  }
}

const named = ({ id, topic }: BacklogEntry) => `${id} (${topic})`

/** The batch size grows gradually, since the next rows may be much larger than the last. */
function nextBatchSize(entries: BacklogEntry[], last: number): number {
  const meanBytes = entries.reduce((sum, { bytes }) => sum + bytes, 1) / entries.length
  const wanted = entries.length >= last ? last * 2 : last
  return Math.ceil(Math.min(wanted, BATCH.max, BATCH.bytes / meanBytes))
}
