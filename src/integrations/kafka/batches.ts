import { backoff } from '../../background/backoff.js'
import type { Handler } from '../../background/queue.js'
import { signalsOf } from '../../background/stop-signals.js'
import { Tally } from '../../background/tally.js'
import { Unconfirmed } from '../../background/unconfirmed.js'
import type { ComponentContext, StopSignals } from '../../lifecycle/component.js'
import { causedBy, messageOf } from '../../lifecycle/errors.js'
import { plural } from '../../lifecycle/plural.js'
import { pause } from '../../lifecycle/wait.js'
import { Claim } from './claim.js'
import type { BatchPayload, Dialect, KafkaRecord, TopicPartition } from './client.js'

const FAILURE_PAUSE = { first: 500, longest: 30_000 }

/** The client's own record, with where it came from. */
export interface KafkaMessage extends TopicPartition {
  message: KafkaRecord
}

interface Progress {
  failuresInARow: number
  lag?: number
}

type Outcome = 'finished' | 'abandoned' | { error: unknown }

const keyOf = ({ topic, partition }: TopicPartition) => `${topic}[${partition}]`
const labelOf = (entry: KafkaMessage) => `message ${keyOf(entry)}@${entry.message.offset}`

/** Runs the batches that the client fetches, one message after another, and keeps the counts. */
export class Batches {
  readonly #tally = new Tally()
  readonly #name: string
  readonly #dialect: Dialect
  readonly #handle: Handler<KafkaMessage>
  readonly #context: ComponentContext
  readonly #signals: StopSignals
  readonly #partitions = new Map<string, Progress>()
  readonly #claims = new Map<Claim, Promise<void>>()
  /** Each running handler's message, and the function that ends the wait for it. */
  readonly #running = new Map<KafkaMessage, (outcome: Outcome) => void>()
  readonly #unconfirmed = new Unconfirmed()

  constructor(name: string, dialect: Dialect, handle: Handler<KafkaMessage>, context: ComponentContext) {
    this.#name = name
    this.#dialect = dialect
    this.#handle = handle
    this.#context = context
    this.#signals = signalsOf(context)
  }

  /** Resolves once what was handled is committed, or cannot be. The client fetches the rest again. */
  run(payload: BatchPayload): Promise<void> {
    const claim = new Claim(payload, {
      name: this.#name,
      dialect: this.#dialect,
      context: this.#context,
      confirmed: (count) => {
        this.#tally.acknowledged += count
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

  *inFlight(): Iterable<string> {
    for (const entry of this.#running.keys()) yield labelOf(entry)
  }

  /** Their handlers run on until the exit, but no longer keep the client from leaving the group. */
  cut(): void {
    for (const settle of this.#running.values()) settle('abandoned')
  }

  throwIfUnconfirmed(): void {
    this.#unconfirmed.throwIfAny([...this.#claims.keys()].reduce((sum, claim) => sum + claim.unconfirmed, 0))
  }

  stats(assignment: TopicPartition[]): Record<string, number> {
    const lags = assignment.flatMap((partition) => this.#partitions.get(keyOf(partition))?.lag ?? [])
    return this.#tally.withLag(lags.length > 0 ? lags.reduce((sum, lag) => sum + lag) : undefined)
  }

  async #runInOrder(payload: BatchPayload, claim: Claim): Promise<void> {
    const { topic, partition, messages, highWatermark } = payload.batch
    const [first] = messages
    if (!first) return
    const key = keyOf(payload.batch)
    // A group with no offset here starts from the end, so a successor would skip a first message that was not handled.
    if (!this.#partitions.has(key)) claim.commit(BigInt(first.offset), 0)
    const progress = this.#partitions.get(key) ?? { failuresInARow: 0 }
    this.#partitions.set(key, progress)
    const end = BigInt(highWatermark)
    const reached = (offset: bigint) => {
      // Confluent's client gives a negative watermark when it knows none.
      if (end >= 0n) progress.lag = Math.max(Number(end - offset), 0)
    }
    reached(BigInt(first.offset))

    let left = messages.length
    for (const message of messages) {
      if (this.#context.stopping.aborted || !claim.holds) break
      const entry = { topic, partition, message }
      const outcome = await this.#attempt(entry)
      if (outcome !== 'finished') {
        if (outcome === 'abandoned') this.#tally.abandoned++
        else if (!causedBy(this.#context.stopping, outcome.error)) {
          await this.#holdBack(payload, claim, entry, ++progress.failuresInARow, outcome.error)
        }
        break
      }
      const next = BigInt(message.offset) + 1n
      left--
      this.#tally.finished++
      progress.failuresInARow = 0
      reached(next)
      payload.resolveOffset(message.offset)
      claim.commit(next, 1)
    }
    this.#tally.released += left
  }

  async #attempt(entry: KafkaMessage): Promise<Outcome> {
    const outcome = await new Promise<Outcome>((settle) => {
      this.#running.set(entry, settle)
      const handling = (async () => this.#handle(entry, this.#signals))()
      handling.then(
        () => settle('finished'),
        (error) => settle({ error }),
      )
    })
    this.#running.delete(entry)
    // It may have swallowed the abort and returned with its work half done.
    return this.#context.aborting.aborted ? 'abandoned' : outcome
  }

  /** Pauses the partition, because a wait inside the batch would hold up the others, and any rebalance. */
  async #holdBack(
    payload: BatchPayload,
    claim: Claim,
    entry: KafkaMessage,
    failures: number,
    err: unknown,
  ): Promise<void> {
    const { log, stopping, fail } = this.#context
    this.#tally.failed++
    log.error(`${this.#name} failed on ${labelOf(entry)}: ${messageOf(err)}`, { component: this.#name, err })
    // Confluent's client marks a paused batch as stale, which would drop the commit of what came before.
    await claim.end()
    if (stopping.aborted || !payload.isRunning() || payload.isStale()) return
    const resume = payload.pause()
    pause(backoff(failures, FAILURE_PAUSE.first, FAILURE_PAUSE.longest), stopping)
      .then(() => stopping.aborted || resume())
      .catch(fail)
  }

  #commitLost(partition: TopicPartition, count: number, err: unknown): void {
    const problem = `cannot commit ${plural(count, 'message')} of ${keyOf(partition)}, which may be delivered again`
    this.#context.log.warn(`${this.#name} ${problem}: ${messageOf(err)}`, { component: this.#name, err })
    if (this.#context.stopping.aborted) this.#unconfirmed.add(count, err)
  }
}
