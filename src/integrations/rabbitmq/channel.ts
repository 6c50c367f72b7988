import type { Channel, ConsumeMessage } from 'amqplib'
import { deferred } from '../../common/wait.js'
import { MAX_EXTRA_PREFETCH, Subscriptions } from './subscriptions.js'

const CONFIRM_INTERVAL_MS = 50

/** A delivery tag means something only on the channel that issued it, so the two travel together. */
export interface Delivery {
  readonly message: ConsumeMessage
  readonly channel: ConsumerChannel
}

export interface ChannelObserver {
  delivered(delivery: Delivery): void
  /**
   * Is called when failed messages fill the prefetch. Nothing more is delivered until one of those messages is settled.
   */
  prefetchFull(failed: number): void
  confirmed(acknowledgements: number): void
  lost(acknowledgements: number, cause: unknown): void
}

/**
 * Wraps one AMQP channel for its whole life. Each acknowledgement is reported to the observer once, as confirmed or as
 * lost.
 */
export class ConsumerChannel {
  readonly #channel: Channel
  readonly #prefetch: number
  readonly #observer: ChannelObserver
  /** The delivery tags for which the broker awaits an answer, with the lowest first. */
  readonly #unanswered = new Set<number>()
  /** The delivery tags of the failed messages that are held for another try. */
  readonly #failed = new Set<number>()
  readonly #subscriptions: Subscriptions
  #unconfirmed = 0
  #confirming: Promise<void> | undefined
  #timer: NodeJS.Timeout | undefined
  #interrupted = deferred<Error>()
  #end: Error | undefined

  constructor(channel: Channel, queue: string, prefetch: number, observer: ChannelObserver) {
    this.#channel = channel
    this.#prefetch = prefetch
    this.#observer = observer
    this.#subscriptions = new Subscriptions(channel, queue, {
      delivered: (message) => {
        this.#unanswered.add(message.fields.deliveryTag)
        observer.delivered({ message, channel: this })
      },
      cancelled: () => this.#interrupted.resolve(new Error('the broker cancelled the consumer')),
    })
    channel.on('error', (error) => this.#ended(error))
    channel.on('close', () => this.#ended(new Error('its channel has closed')))
  }

  get isOpen(): boolean {
    return this.#end === undefined
  }

  get isPrefetchFull(): boolean {
    return this.#failed.size >= this.#prefetch + MAX_EXTRA_PREFETCH
  }

  /** Resolves, with the cause, when the last subscription's deliveries end. */
  get interrupted(): Promise<Error> {
    return this.#interrupted.promise
  }

  subscribe(): Promise<void> {
    this.#interrupted = deferred()
    return this.#subscriptions.subscribe(this.#prefetch)
  }

  cancel(): void {
    this.#subscriptions.cancelAll()
  }

  /**
   * Widens the prefetch by one for this failed message. Returns false if the channel has ended, in which case the
   * broker has requeued the message.
   */
  hold({ fields }: ConsumeMessage): boolean {
    if (!this.isOpen) return false
    if (this.#failed.has(fields.deliveryTag)) return true
    const { size } = this.#failed.add(fields.deliveryTag)
    this.#subscriptions.makeRoomFor(size)
    if (size === this.#prefetch + MAX_EXTRA_PREFETCH) this.#observer.prefetchFull(size)
    return true
  }

  acknowledge(messages: readonly ConsumeMessage[]): void {
    for (const message of messages) this.#answered(message)
    const [oldest = Number.POSITIVE_INFINITY] = this.#unanswered
    this.#unconfirmed += messages.length
    this.#send(() => {
      // One frame can acknowledge every message that came before the oldest unanswered message.
      let last: ConsumeMessage | undefined
      for (const message of messages) {
        if (message.fields.deliveryTag > oldest) this.#channel.ack(message)
        else if (!last || message.fields.deliveryTag > last.fields.deliveryTag) last = message
      }
      if (last) this.#channel.ack(last, true)
    })
    if (this.#end) this.#giveUp(this.#end)
    else if (this.#subscriptions.cancelling) this.#confirm()
    else this.#timer ??= setTimeout(() => this.#confirm(), CONFIRM_INTERVAL_MS)
  }

  /** From RabbitMQ 4.3 on, a nack does not count toward a quorum queue's delivery limit, and a reject does. */
  requeue(message: ConsumeMessage): void {
    this.#endHold(message)
    // A message that is requeued before a cancel is confirmed could go to the ending consumer, and spend one more
    // delivery.
    this.#subscriptions.cancelled.then(() => {
      this.#answered(message)
      this.#send(() => this.#channel.nack(message, false, true))
    })
  }

  deadLetter(message: ConsumeMessage): void {
    this.#answered(message)
    this.#send(() => this.#channel.reject(message, false))
  }

  /**
   * Closing the connection can discard frames that are still unsent. Closing the channel cannot.
   * See https://github.com/amqp-node/amqplib/issues/143
   */
  async close(): Promise<void> {
    await this.#subscriptions.cancelled
    // amqplib's close() also resolves if the connection breaks, so it confirms nothing.
    await this.#confirm()
    if (this.isOpen) await this.#channel.close().catch((error) => this.#ended(error))
  }

  /** Counts every unconfirmed acknowledgement as lost. Call this when the broker has stopped answering. */
  abandon(cause: Error): void {
    this.#ended(cause)
  }

  #answered(message: ConsumeMessage): void {
    this.#unanswered.delete(message.fields.deliveryTag)
    this.#endHold(message)
  }

  #endHold({ fields }: ConsumeMessage): void {
    if (this.#failed.delete(fields.deliveryTag) && this.isOpen) this.#subscriptions.makeRoomFor(this.#failed.size)
  }

  /** amqplib throws once a channel or its connection has begun to close, which is before it emits any event. */
  #send(frames: () => void): void {
    try {
      if (this.isOpen) frames()
    } catch (error) {
      this.#ended(error as Error)
    }
  }

  /**
   * An ack gets no reply. But the broker handles a channel's frames in order, so the reply to any later call confirms
   * the ack.
   */
  #confirm(): Promise<void> | undefined {
    clearTimeout(this.#timer)
    this.#timer = undefined
    if (this.#confirming) return this.#confirming.then(() => this.#confirm())
    const count = this.#unconfirmed
    if (count === 0) return undefined
    this.#confirming = this.#channel.prefetch(this.#prefetch).then(
      () => {
        this.#confirming = undefined
        if (!this.isOpen) return
        this.#unconfirmed -= count
        this.#observer.confirmed(count)
      },
      (error) => {
        this.#confirming = undefined
        this.#ended(error)
      },
    )
    return this.#confirming
  }

  #ended(cause: Error): void {
    this.#end ??= cause
    this.#giveUp(this.#end)
    this.#interrupted.resolve(this.#end)
  }

  #giveUp(cause: Error): void {
    if (this.#unconfirmed > 0) this.#observer.lost(this.#unconfirmed, cause)
    this.#unconfirmed = 0
  }
}
