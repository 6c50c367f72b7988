import { backoff } from '../../background/backoff.js'
import { HandlerRunner } from '../../background/handlers.js'
import type { Handler } from '../../background/queue.js'
import { type Failures, SetAside, type SetAsideOptions } from '../../background/set-aside.js'
import { signalsOf } from '../../background/stop-context.js'
import { Unconfirmed } from '../../background/unconfirmed.js'
import { messageOf } from '../../common/errors.js'
import { plural } from '../../common/text.js'
import { pause } from '../../common/wait.js'
import type { ComponentContext, StopSignals } from '../../lifecycle/component.js'
import { PartitionClaim } from './claim.js'
import type { BatchPayload, KafkaDialect, KafkaRecord, TopicPartition } from './client.js'

const FAILURE_PAUSE_MS = { first: 500, max: 30_000 }
const FAILURES_PER_EXPLANATION = 3

/** The client's own record, with its topic and partition. */
export interface KafkaMessage extends TopicPartition {
  message: KafkaRecord
}

interface PartitionProgress {
  /** Whether the broker has confirmed a commit by this member, so that the group has an offset to resume from. */
  hasOffset: boolean
  /** The failing message that blocks the partition. */
  failing?: { offset: string; failures: Failures }
  lag?: number
}

interface BatchOptions {
  readonly name: string
  readonly dialect: KafkaDialect
  readonly handle: Handler<KafkaMessage>
  readonly setAside: SetAsideOptions<KafkaMessage> | undefined
}

const keyOf = ({ topic, partition }: TopicPartition) => `${topic}[${partition}]`
const labelOf = (entry: KafkaMessage) => `message ${keyOf(entry)}@${entry.message.offset}`

/** Runs the batches that the client fetches, one message after another, and keeps the counts. */
export class Batches {
  readonly #handlers: HandlerRunner<KafkaMessage>
  readonly #setAside: SetAside<KafkaMessage>
  readonly #name: string
  readonly #dialect: KafkaDialect
  readonly #handle: Handler<KafkaMessage>
  readonly #context: ComponentContext
  readonly #signals: StopSignals
  readonly #partitions = new Map<string, PartitionProgress>()
  readonly #claims = new Map<PartitionClaim, Promise<void>>()
  readonly #unconfirmed = new Unconfirmed()

  constructor({ name, dialect, handle, setAside }: BatchOptions, context: ComponentContext) {
    this.#handlers = new HandlerRunner(name, context, labelOf)
    this.#setAside = new SetAside(name, setAside, context)
    this.#name = name
    this.#dialect = dialect
    this.#handle = handle
    this.#context = context
    this.#signals = signalsOf(context)
  }

  /**
   * Resolves once the handled messages are committed, or their commit is given up. The client fetches the other
   * messages again.
   */
  run(payload: BatchPayload): Promise<void> {
    const claim = new PartitionClaim(payload, {
      name: this.#name,
      dialect: this.#dialect,
      context: this.#context,
      confirmed: (count) => {
        this.#progressOf(payload.batch).hasOffset = true
        this.#handlers.counts.acknowledged += count
      },
      gaveUp: (count, error) => this.#commitLost(payload.batch, count, error),
    })
    const over = this.#runInOrder(payload, claim)
      .catch(this.#context.fail)
      .then(() => claim.end())
      .finally(() => this.#claims.delete(claim))
    this.#claims.set(claim, over)
    return over
  }

  async settled(): Promise<void> {
    await Promise.all(this.#claims.values())
  }

  inFlight(): Iterable<string> {
    return this.#handlers.inFlight()
  }

  /** Abandoned handlers run on until the exit, but no longer keep the client from leaving the group. */
  cut(): void {
    this.#handlers.cut()
  }

  /** The commit of a starting offset covers no handled message, so the lack of an answer to it is only logged. */
  throwIfUnconfirmed(): void {
    for (const { partition, unconfirmed } of this.#claims.keys()) {
      if (unconfirmed === 0) this.#commitLost(partition, 0, new Error('no answer in time'))
    }
    this.#unconfirmed.throwIfAny([...this.#claims.keys()].reduce((sum, claim) => sum + claim.unconfirmed, 0))
  }

  stats(assignment: TopicPartition[]): Record<string, number> {
    const lags = assignment.flatMap((partition) => this.#partitions.get(keyOf(partition))?.lag ?? [])
    const lag = lags.length > 0 ? lags.reduce((sum, each) => sum + each) : undefined
    return { ...this.#handlers.counts.withLag(lag), ...this.#setAside.stats() }
  }

  #progressOf(partition: TopicPartition): PartitionProgress {
    const progress = this.#partitions.get(keyOf(partition)) ?? { hasOffset: false }
    this.#partitions.set(keyOf(partition), progress)
    return progress
  }

  async #runInOrder(payload: BatchPayload, claim: PartitionClaim): Promise<void> {
    const { topic, partition, messages, highWatermark } = payload.batch
    const [first] = messages
    if (!first) return
    const progress = this.#progressOf(payload.batch)
    // A group with no offset in this partition may start from the end, so a successor would skip a first message that
    // was not handled.
    if (!progress.hasOffset) claim.commit(BigInt(first.offset), 0)
    const end = BigInt(highWatermark)
    const reached = (offset: bigint) => {
      // Confluent's client gives a negative watermark when it knows none.
      if (end >= 0n) progress.lag = Math.max(Number(end - offset), 0)
    }
    reached(BigInt(first.offset))

    const { pollWindows } = this.#dialect
    const admitted = pollWindows?.admit(keyOf(payload.batch)) ?? true
    let left = messages.length
    for (const message of admitted ? messages : []) {
      if (this.#context.stopping.aborted || !claim.isHeld || pollWindows?.isOver) break
      if (!(await this.#attempt({ topic, partition, message }, payload, claim))) break
      const next = BigInt(message.offset) + 1n
      left--
      reached(next)
      payload.resolveOffset(message.offset)
      claim.commit(next, 1)
    }
    this.#handlers.counts.released += left
  }

  /** Resolves to true if the partition may move past the message. */
  async #attempt(entry: KafkaMessage, payload: BatchPayload, claim: PartitionClaim): Promise<boolean> {
    const began = performance.now()
    const outcome = await this.#handlers.run(entry, () => this.#handle(entry, this.#signals))
    if (outcome.kind === 'finished') this.#setAside.succeeded(began)
    if (outcome.kind !== 'failed') return outcome.kind === 'finished'
    const progress = this.#progressOf(entry)
    const { offset } = entry.message
    const failures = this.#setAside.failed(progress.failing?.offset === offset ? progress.failing.failures : undefined)
    progress.failing = { offset, failures }
    if (claim.isHeld && (await this.#setAside.moveIfOutOfAttempts(entry, labelOf(entry), failures, outcome.error)))
      return true
    if (failures.all % FAILURES_PER_EXPLANATION === 0) this.#explainBlock(entry, failures)
    await this.#pausePartition(payload, claim, failures.all)
    return false
  }

  /**
   * Logs why the partition is blocked. Trying the next message could tell a bad message from an outage, but would break
   * the order if the outage had just ended.
   */
  #explainBlock(entry: KafkaMessage, { all, counted }: Failures): void {
    if (counted === all && this.#setAside.isOn) return
    const problem = `cannot go on in ${keyOf(entry)}: offset ${entry.message.offset} has failed ${all} times`
    const why = this.#setAside.isOn
      ? 'setAside counts a failure only after a success in another partition of this member, since this may be an outage'
      : 'It is retried for ever, since there is no setAside'
    const fix = 'If the message is at fault, make the handler catch that error, store the message elsewhere and return'
    this.#context.log.error(`${this.#name} ${problem}. ${why}. ${fix}.`, { component: this.#name })
  }

  /** Pauses the partition, because waiting inside the batch would delay the other partitions and any rebalance. */
  async #pausePartition(payload: BatchPayload, claim: PartitionClaim, failures: number): Promise<void> {
    const { stopping, fail } = this.#context
    // Confluent's client marks a paused batch as stale, which would drop the commit of the batch's earlier messages.
    await claim.end()
    if (stopping.aborted || !payload.isRunning() || payload.isStale()) return
    const resume = payload.pause()
    pause(backoff(failures, FAILURE_PAUSE_MS.first, FAILURE_PAUSE_MS.max), stopping)
      .then(() => stopping.aborted || resume())
      .catch(fail)
  }

  #commitLost(partition: TopicPartition, count: number, err: unknown): void {
    if (count === 0 && this.#progressOf(partition).hasOffset) return
    const problem =
      count === 0
        ? `cannot commit its starting offset in ${keyOf(partition)}, so a successor that starts from the end may skip messages`
        : `cannot commit ${plural(count, 'message')} of ${keyOf(partition)}, which may be delivered again`
    this.#context.log.warn(`${this.#name} ${problem}: ${messageOf(err)}`, { component: this.#name, err })
    if (this.#context.stopping.aborted) this.#unconfirmed.add(count, err)
  }
}
