import { Outage } from '../../background/backoff.js'
import { brokerTimeoutMs } from '../../background/broker-call.js'
import type { ComponentContext } from '../../lifecycle/component.js'
import { type BatchPayload, isRebalance, type KafkaDialect, type TopicPartition } from './client.js'

/**
 * kafkajs skips heartbeats that come sooner than its `heartbeatInterval`. Confluent's client sends its own heartbeats.
 */
const HEARTBEAT_INTERVAL_MS = 250
const MAX_TRIES_IN_STOP = 4
const MAX_COMMIT_PAUSE_MS = 2000

/** Returns how long a commit, or another call to the broker, may take. */
export function callTimeoutMs(context: ComponentContext): number {
  // From `aborting` until the flush phase no time is left, yet the last commits still need an answer.
  const { flush, finish } = context.budget.deadlines
  return Math.min(brokerTimeoutMs(context), Math.max(context.timeLeft(), flush - finish))
}

interface ClaimOptions {
  readonly name: string
  readonly dialect: KafkaDialect
  readonly context: ComponentContext
  confirmed(count: number): void
  gaveUp(count: number, error: unknown): void
}

/**
 * Sends the heartbeats and commits of one partition for the length of one batch. No commit is sent after `end`, because
 * the partition may then belong to another member, and a late commit would rewind that member's offset.
 */
export class PartitionClaim {
  readonly #payload: BatchPayload
  readonly #options: ClaimOptions
  readonly #heartbeats: NodeJS.Timeout
  readonly #lost = new AbortController()
  #unsent: string | undefined
  #committing: Promise<void> | undefined
  /** Counts the handled messages that no confirmed commit covers yet. */
  unconfirmed = 0

  constructor(payload: BatchPayload, options: ClaimOptions) {
    this.#payload = payload
    this.#options = options
    // A failed heartbeat only ends the batch. The client's next heartbeat fails as well, and the client then rejoins
    // the group.
    const beat = () => payload.heartbeat().catch(() => this.#lost.abort())
    this.#heartbeats = setInterval(beat, HEARTBEAT_INTERVAL_MS).unref()
  }

  get partition(): TopicPartition {
    return this.#payload.batch
  }

  /** Whether this member still owns the partition. A rebalance that may move the partition makes this false. */
  get isHeld(): boolean {
    return !this.#lost.signal.aborted && this.#payload.isRunning() && !this.#payload.isStale()
  }

  /**
   * Only one commit is under way at a time, so commits cannot overtake each other. The next commit covers all offsets
   * that waited.
   */
  commit(nextOffset: bigint, handled: number): void {
    this.#unsent = String(nextOffset)
    this.unconfirmed += handled
    this.#committing ??= this.#sendCommits()
  }

  async end(): Promise<void> {
    await this.#committing
    clearInterval(this.#heartbeats)
  }

  async #sendCommits(): Promise<void> {
    const { name, context, confirmed, gaveUp } = this.#options
    const outage = new Outage(name, context.log, MAX_COMMIT_PAUSE_MS)
    let failuresInStop = 0
    while (this.#unsent !== undefined) {
      const offset = this.#unsent
      const count = this.unconfirmed
      try {
        await this.#send(offset)
        if (this.#unsent === offset) this.#unsent = undefined
        this.unconfirmed -= count
        confirmed(count)
        outage.over()
      } catch (error) {
        if (isRebalance(error) || (context.stopping.aborted && ++failuresInStop >= MAX_TRIES_IN_STOP))
          this.#lost.abort()
        if (this.isHeld) {
          await outage.failed('commit', error, this.#lost.signal)
          continue
        }
        gaveUp(this.unconfirmed, error)
        this.unconfirmed = 0
        this.#unsent = undefined
      }
    }
    this.#committing = undefined
  }

  async #send(offset: string): Promise<void> {
    const { topic, partition } = this.#payload.batch
    if (this.#payload.isStale()) throw new Error('the partition was revoked or moved to another offset')
    const { dialect, context } = this.#options
    await dialect.commit({ topic, partition, offset }, callTimeoutMs(context))
    // While it is stopping, kafkajs resolves a commit that it has not made.
    if (!this.#payload.isRunning()) throw new Error('the client has stopped')
  }
}
