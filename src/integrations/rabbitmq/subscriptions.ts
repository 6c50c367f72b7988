import type { Channel, ConsumeMessage } from 'amqplib'

/** Failed messages widen the prefetch by at most this many. */
export const MAX_EXTRA_PREFETCH = 100

interface SubscriptionListener {
  delivered(message: ConsumeMessage): void
  /** This callback runs when the broker has cancelled the main consumer. */
  cancelled(): void
}

/**
 * Manages a channel's consumers of one queue. A consumer's prefetch cannot change, and quorum queues refuse a prefetch
 * for the whole channel. So for each failed message that is held, one more consumer is added, with a prefetch of 1.
 */
export class Subscriptions {
  readonly #channel: Channel
  readonly #queue: string
  readonly #listener: SubscriptionListener
  #main: Promise<string> | undefined
  readonly #extra = new Set<Promise<string>>()
  #cancelling: Promise<unknown> | undefined
  #lastCancel: Promise<unknown> = Promise.resolve()

  constructor(channel: Channel, queue: string, listener: SubscriptionListener) {
    this.#channel = channel
    this.#queue = queue
    this.#listener = listener
  }

  /** `cancelAll` sets this promise, which resolves when no more deliveries can come. */
  get cancelling(): Promise<unknown> | undefined {
    return this.#cancelling
  }

  /** Resolves when the broker has confirmed every cancel so far. */
  get cancelled(): Promise<unknown> {
    return this.#cancelling ?? this.#lastCancel
  }

  async subscribe(prefetch: number): Promise<void> {
    this.#main = this.#consume(prefetch, this.#listener.cancelled)
    await this.#main
  }

  makeRoomFor(failed: number): void {
    if (this.#cancelling) return
    const wanted = Math.min(failed, MAX_EXTRA_PREFETCH)
    while (this.#extra.size < wanted) {
      const forget = () => void this.#extra.delete(tag)
      const tag: Promise<string> = this.#consume(1, forget)
      this.#extra.add(tag)
      // A refusal closes the channel, and the channel's error event reports the cause.
      tag.catch(() => {})
    }
    for (const tag of [...this.#extra].slice(wanted)) {
      this.#extra.delete(tag)
      this.#lastCancel = Promise.all([this.#lastCancel, this.#cancel(tag)]).then(() => {})
    }
  }

  cancelAll(): void {
    if (this.#main) this.#cancelling ??= Promise.all([this.#main, ...this.#extra].map((tag) => this.#cancel(tag)))
  }

  /** A prefetch applies to the next consumer, so both calls are queued in one turn, with no other call between them. */
  async #consume(prefetch: number, cancelled: () => void): Promise<string> {
    const receive = (message: ConsumeMessage | null) => (message ? this.#listener.delivered(message) : cancelled())
    const [, { consumerTag }] = await Promise.all([
      this.#channel.prefetch(prefetch),
      this.#channel.consume(this.#queue, receive),
    ])
    return consumerTag
  }

  /** A cancel fails only if the channel has closed, which also ends the deliveries. */
  #cancel(tag: Promise<string>): Promise<unknown> {
    return tag.then((consumerTag) => this.#channel.cancel(consumerTag)).catch(() => {})
  }
}
