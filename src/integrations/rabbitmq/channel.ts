import type { Channel, ConsumeMessage } from 'amqplib'
import { deferred } from '../../lifecycle/wait.js'

const CONFIRM_INTERVAL = 50

/** A delivery tag means something only on the channel that issued it, so the two travel together. */
export interface Delivery {
  readonly message: ConsumeMessage
  readonly channel: ConsumerChannel
}

export interface ChannelObserver {
  delivered(delivery: Delivery): void
  confirmed(acknowledgements: number): void
  lost(acknowledgements: number, cause: unknown): void
}

/** One AMQP channel, from its opening to its end. Each acknowledgement is reported once: confirmed, or lost. */
export class ConsumerChannel {
  readonly #channel: Channel
  readonly #prefetch: number
  readonly #observer: ChannelObserver
  /** Tags that the broker awaits an answer for, lowest first. */
  readonly #unanswered = new Set<number>()
  #unconfirmed = 0
  #confirming: Promise<void> | undefined
  #timer: NodeJS.Timeout | undefined
  #consumerTag: Promise<string> | undefined
  #cancelling: Promise<unknown> | undefined
  #interrupted = deferred<Error>()
  #end: Error | undefined

  constructor(channel: Channel, prefetch: number, observer: ChannelObserver) {
    this.#channel = channel
    this.#prefetch = prefetch
    this.#observer = observer
    channel.on('error', (error) => this.#ended(error))
    channel.on('close', () => this.#ended(new Error('its channel has closed')))
  }

  get isOpen(): boolean {
    return this.#end === undefined
  }

  /** Resolves, with the cause, when the last subscription's deliveries end. */
  get interrupted(): Promise<Error> {
    return this.#interrupted.promise
  }

  async subscribe(queue: string): Promise<void> {
    this.#interrupted = deferred()
    this.#consumerTag = this.#channel
      .prefetch(this.#prefetch)
      .then(() => this.#channel.consume(queue, this.#receive))
      .then(({ consumerTag }) => consumerTag)
    await this.#consumerTag
  }

  cancel(): void {
    // It fails only with the channel, which ends the deliveries too.
    this.#cancelling ??= this.#consumerTag?.then((tag) => this.#channel.cancel(tag)).catch(() => {})
  }

  acknowledge(messages: readonly ConsumeMessage[]): void {
    for (const { fields } of messages) this.#unanswered.delete(fields.deliveryTag)
    const [oldest = Number.POSITIVE_INFINITY] = this.#unanswered
    this.#unconfirmed += messages.length
    this.#send(() => {
      // One frame can answer for all that came before the oldest message still in hand.
      let last: ConsumeMessage | undefined
      for (const message of messages) {
        if (message.fields.deliveryTag > oldest) this.#channel.ack(message)
        else if (!last || message.fields.deliveryTag > last.fields.deliveryTag) last = message
      }
      if (last) this.#channel.ack(last, true)
    })
    if (this.#end) this.#giveUp(this.#end)
    else if (this.#cancelling) this.#confirm()
    else this.#timer ??= setTimeout(() => this.#confirm(), CONFIRM_INTERVAL)
  }

  reject(message: ConsumeMessage, requeue: boolean): void {
    const send = () => {
      this.#unanswered.delete(message.fields.deliveryTag)
      this.#send(() => this.#channel.reject(message, requeue))
    }
    // Requeued ahead of the cancel, it would come straight back, and use up a quorum queue's delivery limit.
    if (this.#cancelling) this.#cancelling.then(send)
    else send()
  }

  /** Closing the connection can discard frames that are still unsent. Closing the channel cannot. */
  async close(): Promise<void> {
    await this.#cancelling
    // amqplib's close() also resolves if the connection breaks, so it confirms nothing.
    await this.#confirm()
    if (this.isOpen) await this.#channel.close().catch((error) => this.#ended(error))
  }

  /** The broker has stopped answering: whatever is unconfirmed now counts as lost. */
  abandon(cause: Error): void {
    this.#ended(cause)
  }

  readonly #receive = (message: ConsumeMessage | null) => {
    if (!message) return this.#interrupted.resolve(new Error('the broker cancelled the consumer'))
    this.#unanswered.add(message.fields.deliveryTag)
    this.#observer.delivered({ message, channel: this })
  }

  /** amqplib throws once a channel or its connection has begun to close, which is before any event says so. */
  #send(frames: () => void): void {
    try {
      if (this.isOpen) frames()
    } catch (error) {
      this.#ended(error as Error)
    }
  }

  /** An ack gets no reply. But a channel works in order, so the reply to any later call vouches for it. */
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
