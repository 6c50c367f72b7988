import { messageOf } from '../common/errors.js'
import { plural } from '../common/text.js'
import { deferred, pause, within } from '../common/wait.js'
import type { ComponentContext, StopSignals } from '../lifecycle/component.js'
import { backoff } from './backoff.js'
import { Batcher } from './batcher.js'
import { brokerTimeoutMs, callBroker, callWithBatch } from './broker-call.js'
import { HandlerRunner, labelFor } from './handlers.js'
import { HeldRetries } from './held-retries.js'
import { Leases } from './leases.js'
import type { BatchCall, EngineQueue } from './queue.js'
import { signalsOf } from './stop-context.js'
import { FailureThrottle } from './throttle.js'
import { FLUSH_MARGIN_MS, Unconfirmed } from './unconfirmed.js'

const FAILURE_PAUSE_MS = { first: 500, max: 5000 }
/**
 * Once this many failed messages are held, each further one keeps its slot, so that an outage does not pull in the
 * backlog.
 */
const MAX_HELD_WITHOUT_SLOT = 100
/**
 * Fetching stops when this many messages per slot await the broker's confirmation. A broker that takes no
 * acknowledgements would deliver all of those messages again.
 */
const MAX_UNSETTLED_PER_SLOT = 2
const MIN_UNSETTLED_LIMIT = 20
/** A message is fetched ahead only if a slot is likely to free up for it within this time. */
const PREFETCH_WINDOW_MS = 500
/**
 * New messages start ahead of retries, but a backlog must not delay a retry until the broker takes its message back.
 */
const MAX_STARTS_AHEAD_OF_RETRY = 10

/**
 * Delays a batch until the next poll has been sent. Free slots wait for that poll, while nothing waits for an
 * acknowledgement. The poll leaves after one turn of the event loop, so the batch waits two.
 */
const afterNextPoll = (send: () => void) => setImmediate(() => setImmediate(send))

/**
 * The core of `consumer` and `pushConsumer`. A delivered message waits for one of `concurrency` slots, runs its
 * handler, and is then settled: acknowledged, released to the broker, or rejected. Its lease is renewed until then.
 */
export class ConsumerEngine<Message> {
  readonly #handlers: HandlerRunner<Message>
  readonly #throttle: FailureThrottle
  readonly #retries: HeldRetries<Message> | undefined
  readonly #queue: EngineQueue<Message>
  readonly #context: ComponentContext
  readonly #signals: StopSignals
  readonly #concurrency: number
  readonly #noun: string
  readonly #leases: Leases<Message>
  readonly #acknowledgements: Batcher<Message>
  readonly #releases: Batcher<Message>
  #waiting: Message[] = []
  readonly #dueRetries: Message[] = []
  #startsAheadOfRetry = 0
  readonly #busyGroups = new Set<string>()
  /** A slot is taken from a handler's start until the outcome is dealt with and the throttle's pause has ended. */
  #takenSlots = 0
  /** Counts the failed messages that are waiting out a pause. */
  #held = 0
  #averageDurationMs: number | undefined
  /** Counts the messages whose acknowledgement or release the broker has not yet confirmed. */
  #unsettled = 0
  readonly #unconfirmed: Unconfirmed
  #change: ReturnType<typeof deferred<void>> | undefined

  constructor(queue: EngineQueue<Message>, context: ComponentContext) {
    this.#queue = queue
    this.#context = context
    this.#signals = signalsOf(context)
    this.#concurrency = queue.concurrency ?? 1
    this.#noun = queue.noun ?? 'message'
    this.#unconfirmed = new Unconfirmed(this.#noun)
    this.#handlers = new HandlerRunner(queue.name, context, (message) => this.#label(message))
    this.#throttle = new FailureThrottle(this.#concurrency, context.stopping)
    this.#retries = queue.retries && new HeldRetries(queue.name, queue.retries, context)
    this.#leases = new Leases(queue, this.#noun, context)
    this.#acknowledgements = this.#batcher('acknowledge', 'acknowledged')
    this.#releases = this.#batcher('release', 'released')
  }

  /**
   * The number of messages that may wait for a slot, so that quick handlers get full batches and never wait for a poll.
   */
  get prefetchCount(): number {
    if (this.#queue.neverAhead) return 0
    if (this.#averageDurationMs === undefined || this.#throttle.failuresInARow > 0 || this.#concurrency === 1) return 0
    return Math.min(
      this.#queue.batchSize ?? 0,
      Math.floor((this.#concurrency * PREFETCH_WINDOW_MS) / Math.max(this.#averageDurationMs, 1)),
    )
  }

  /** The number of further messages that could start soon. */
  get capacity(): number {
    if (this.#unsettled >= Math.max(this.#concurrency * MAX_UNSETTLED_PER_SLOT, MIN_UNSETTLED_LIMIT)) return 0
    return (
      this.#concurrency + this.prefetchCount - this.#takenSlots - this.#waiting.length + this.#waitingBehindGroups()
    )
  }

  /** Resolves when `capacity` may have grown. */
  changed(): Promise<void> {
    this.#change ??= deferred()
    return this.#change.promise
  }

  notify(): void {
    this.#change?.resolve()
    this.#change = undefined
  }

  /** Starts each message when a slot is free. After the signal, messages are released unstarted. */
  deliver(messages: readonly Message[]): void {
    // Waiting acknowledgements were delayed for the poll. They are sent before the new handlers start, since a handler
    // may block the event loop or crash the process.
    this.#acknowledgements.sendWaiting()
    for (const message of messages) {
      this.#leases.hold(message)
      this.#waiting.push(message)
    }
    this.#startWaiting()
  }

  releaseWaiting(): void {
    for (const message of [...this.#waiting.splice(0), ...this.#dueRetries.splice(0)]) this.#release(message)
    this.notify()
  }

  inFlight(): Iterable<string> {
    return this.#handlers.inFlight()
  }

  cut(): void {
    this.#handlers.cut()
  }

  /** Rejects if the broker has not confirmed everything since the signal. */
  async flush(): Promise<void> {
    const timeLeft = () => this.#context.timeLeft() - FLUSH_MARGIN_MS
    while (this.#unsettled + this.#takenSlots + this.#held > 0 && timeLeft() > 0)
      await within(timeLeft(), this.changed())
    this.#leases.dropAll()
    this.#unconfirmed.throwIfAny(this.#unsettled)
  }

  stats(): Record<string, number> {
    return { ...this.#handlers.counts.withLag(this.#queue.lag?.()), ...this.#retries?.stats() }
  }

  #startWaiting(): void {
    if (this.#context.stopping.aborted) this.releaseWaiting()
    if (this.#startsAheadOfRetry >= MAX_STARTS_AHEAD_OF_RETRY) this.#startRetry()
    for (let index = 0; index < this.#waiting.length && this.#takenSlots < this.#concurrency; ) {
      const group = this.#queue.groupOf?.(this.#waiting[index] as Message)
      if (group !== undefined && this.#busyGroups.has(group)) index++
      else this.#run(this.#waiting.splice(index, 1)[0] as Message, group).catch(this.#context.fail)
    }
    while (this.#startRetry());
  }

  #startRetry(): boolean {
    if (this.#dueRetries.length === 0 || this.#takenSlots >= this.#concurrency) return false
    this.#run(this.#dueRetries.shift() as Message, undefined).catch(this.#context.fail)
    this.#startsAheadOfRetry = 0
    return true
  }

  async #run(message: Message, group: string | undefined): Promise<void> {
    const began = performance.now()
    this.#takenSlots++
    if (this.#dueRetries.length > 0) this.#startsAheadOfRetry++
    if (group !== undefined) this.#busyGroups.add(group)
    const outcome = await this.#handlers.run(message, () => this.#queue.handle(message, this.#signals))
    if (outcome.kind === 'failed') return this.#failed(message, group, outcome.error)
    if (outcome.kind === 'finished') {
      this.#throttle.succeeded()
      this.#retries?.succeeded(began)
      this.#noteDuration(performance.now() - began)
      this.#acknowledge(message)
    } else this.#release(message)
    if (group !== undefined) this.#busyGroups.delete(group)
    this.#freeSlot()
  }

  #freeSlot(): void {
    this.#takenSlots--
    this.#startWaiting()
    this.notify()
  }

  async #failed(message: Message, group: string | undefined, error: unknown): Promise<void> {
    const { reject, groupOf, idOf } = this.#queue
    const throttling = this.#throttle.failed(idOf?.(message), this.#retries?.has(message))
    const keepsSlot = reject || (!this.#retries && this.#held >= MAX_HELD_WITHOUT_SLOT)
    if (!keepsSlot) throttling.then(() => this.#freeSlot()).catch(this.#context.fail)
    await (reject ? this.#reject(message, () => reject(message, error)) : this.#hold(message, error))
    if (keepsSlot) await throttling
    if (group !== undefined) {
      for (const behind of this.#waiting.filter((other) => groupOf?.(other) === group)) this.#release(behind)
      this.#waiting = this.#waiting.filter((other) => groupOf?.(other) !== group)
      this.#busyGroups.delete(group)
    }
    if (keepsSlot) this.#takenSlots--
    this.#startWaiting()
    this.notify()
  }

  async #reject(message: Message, reject: () => unknown): Promise<void> {
    this.#leases.drop(message)
    try {
      await callBroker(brokerTimeoutMs(this.#context), async () => reject())
      this.#handlers.counts.released++
    } catch (error) {
      this.#gaveUp('hand back', 1, error)
    }
  }

  async #hold(message: Message, error: unknown): Promise<void> {
    if (this.#queue.releasesAtOnce) return this.#release(message)
    const { first, max } = FAILURE_PAUSE_MS
    this.#held++
    const next = await (this.#retries?.failed(message, this.#label(message), error) ??
      pause(backoff(this.#throttle.failuresInARow, first, max), this.#context.stopping))
    this.#held--
    if (next === 'retry') this.#dueRetries.push(message)
    else if (next === 'acknowledge') this.#acknowledge(message)
    else this.#release(message)
  }

  #noteDuration(ms: number): void {
    this.#averageDurationMs = 0.8 * (this.#averageDurationMs ?? ms) + 0.2 * ms
  }

  #acknowledge(message: Message): void {
    this.#retries?.forget(message)
    this.#unsettled++
    this.#acknowledgements.add(message)
  }

  #release(message: Message): void {
    this.#retries?.forget(message)
    this.#unsettled++
    const renewing = this.#leases.drop(message)
    if (renewing) renewing.then(() => this.#releases.add(message))
    else this.#releases.add(message)
  }

  #batcher(action: 'acknowledge' | 'release', count: 'acknowledged' | 'released'): Batcher<Message> {
    const queue = this.#queue
    const context = this.#context
    const settled = (messages: Message[]) => {
      if (queue.lease) for (const message of messages) this.#leases.drop(message)
      this.#unsettled -= messages.length
      this.notify()
    }
    const send: BatchCall<Message> = (messages, signal) => queue[action](messages, signal)
    return new Batcher({
      call: queue.oneWay
        ? (messages) => send(messages, context.aborting).then(() => [])
        : (messages) => callWithBatch(brokerTimeoutMs(context), send, messages),
      schedule: queue.oneWay ? process.nextTick : afterNextPoll,
      batchSize: queue.batchSize,
      stopping: context.stopping,
      confirmed: (messages) => {
        this.#handlers.counts[count] += messages.length
        settled(messages)
      },
      gaveUp: (messages, err) => {
        this.#gaveUp(action, messages.length, err)
        settled(messages)
      },
    })
  }

  #gaveUp(action: string, count: number, err: unknown): void {
    const { name } = this.#queue
    const problem = `cannot ${action} ${plural(count, this.#noun)}, which will be delivered again`
    this.#context.log.error(`${name} ${problem}: ${messageOf(err)}`, { component: name, err })
    if (this.#context.stopping.aborted) this.#unconfirmed.add(count, err)
  }

  /**
   * Counts the messages that wait behind a running message of their group, up to one batch for each free slot. Such
   * messages use no capacity, so that one slow group does not keep the other slots idle.
   */
  #waitingBehindGroups(): number {
    const { groupOf, batchSize = 1 } = this.#queue
    if (!groupOf || this.#busyGroups.size === 0) return 0
    const behind = this.#waiting.filter((message) => this.#busyGroups.has(groupOf(message) as string)).length
    return Math.min(behind, (this.#concurrency - this.#takenSlots) * batchSize)
  }

  #label(message: Message): string {
    return labelFor(this.#queue.idOf?.(message), this.#noun)
  }
}
