import type { Channel, ConsumeMessage } from 'amqplib'

/** The most messages by which failed ones widen the prefetch. */
export const MAX_EXTRA_PREFETCH = 100

interface SubscriptionListener {
  delivered(message: ConsumeMessage): void
  /** The broker has cancelled the main consumer. */
  cancelled(): void
}

/**
 * A channel's consumers of one queue. A consumer's prefetch cannot change, and quorum queues refuse one that is shared
 * by a channel. So each failed message that is held gets one more consumer, with a prefetch of 1, to take its place.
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

  /** Defined from `cancelAll` on. It resolves when no more deliveries can come. */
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
      // A refusal closes the channel, which reports it.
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

  /** A prefetch applies to the next consumer, so both calls are queued in one turn, with no other between them. */
  async #consume(prefetch: number, cancelled: () => void): Promise<string> {
    const receive = (message: ConsumeMessage | null) => (message ? this.#listener.delivered(message) : cancelled())
    const [, { consumerTag }] = await Promise.all([
      this.#channel.prefetch(prefetch),
      this.#channel.consume(this.#queue, receive),
    ])
    return consumerTag
  }

  /** It fails only with the channel, which ends the deliveries too. */
  #cancel(tag: Promise<string>): Promise<unknown> {
    return tag.then((consumerTag) => this.#channel.cancel(consumerTag)).catch(() => {})
  }
}
