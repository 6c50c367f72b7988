import type { ConfirmChannel, ConsumeMessage } from 'amqplib'
import { brokerTimeoutMs, callBroker } from '../../background/broker-call.js'
import type { Hold } from '../../background/held-retries.js'
import { messageOf } from '../../common/errors.js'
import type { ComponentContext } from '../../lifecycle/component.js'
import type { Delivery } from './channel.js'

const ORIGINAL_EXCHANGE_HEADER = 'x-lameduck-exchange'
/** A quorum queue counts in this header the deliveries that a message has spent. Other queues have no limit. */
const DELIVERY_COUNT_HEADER = 'x-delivery-count'
/** A message is moved once it has spent half of the default delivery limit. */
const MAX_SPENT_DELIVERIES = 10
/** A message may block a full prefetch for this long, so that a short outage moves nothing. */
const MAX_BLOCKING_MS = 60_000
/**
 * The original of a copy has already waited. This shorter wait keeps copies from going round the queue in a hot loop.
 */
const MAX_BLOCKING_BY_COPY_MS = 5000
const PAUSE_AFTER_REFUSAL_MS = 10_000

/**
 * Copies a failed message to the end of its queue, where it blocks nothing and has all its deliveries again. The copy
 * goes through a fanout exchange that only this queue is bound to. The original exchange would give it to other queues
 * too, and the default exchange would replace the routing key, which handlers and dead-lettering depend on.
 */
export class TailMover {
  readonly #name: string
  readonly #queue: string
  readonly #exchange: string
  readonly #openChannel: () => Promise<ConfirmChannel>
  readonly #context: ComponentContext
  /** A refused publish closes its channel, so copies do not use the consumer's channel. */
  #channel: ConfirmChannel | undefined
  /**
   * Copies are published one at a time, so that a `return` event belongs to the current copy, and repeats do not pile
   * up at a blocked broker.
   */
  #lastCopy: Promise<unknown> = Promise.resolve()
  #pausedUntil = 0
  copied = 0

  constructor(name: string, queue: string, openChannel: () => Promise<ConfirmChannel>, context: ComponentContext) {
    this.#name = name
    this.#queue = queue
    this.#exchange = `lameduck.tail.${queue}`
    this.#openChannel = openChannel
    this.#context = context
  }

  /** A handler sees a copy as coming from the exchange of its original. */
  restoreExchange({ fields, properties }: ConsumeMessage): void {
    if (fields.exchange === this.#exchange)
      fields.exchange = String(properties.headers?.[ORIGINAL_EXCHANGE_HEADER] ?? '')
  }

  /** Resolves to true once the queue has the copy. Only then may the message be acknowledged. */
  async copyIfNeeded(delivery: Delivery, label: string, hold: Hold): Promise<boolean> {
    const reason = reasonToMove(delivery, hold)
    const { stopping } = this.#context
    if (!reason || stopping.aborted || performance.now() < this.#pausedUntil) return false
    return this.#copy(delivery, label, reason, {}, stopping)
  }

  /** Copies a message during the stop, and adds `headers`. Resolves to true once the queue has the copy. */
  copyAtStop(delivery: Delivery, label: string, reason: string, headers: object): Promise<boolean> {
    return this.#copy(delivery, label, reason, headers)
  }

  async #copy(
    delivery: Delivery,
    label: string,
    reason: string,
    headers: object,
    cancel?: AbortSignal,
  ): Promise<boolean> {
    const { log } = this.#context
    const component = this.#name
    const move = `${label} to the end of its queue, since ${reason}`
    try {
      await callBroker(brokerTimeoutMs(this.#context), (overdue) => {
        const copy = this.#lastCopy.then(() => this.#publish(delivery, headers, [overdue, cancel]))
        this.#lastCopy = copy.catch(() => this.close())
        return copy
      })
    } catch (err) {
      if (cancel?.aborted || performance.now() < this.#pausedUntil) return false
      this.#pausedUntil = performance.now() + PAUSE_AFTER_REFUSAL_MS
      const fix = `The user needs every permission on the exchange "${this.#exchange}", and write on the queue.`
      log.error(`${component} needs to move ${move}, and cannot: ${messageOf(err)}. ${fix}`, { component, err })
      return false
    }
    this.copied++
    log.warn(`${component} has moved ${move}`, { component })
    return true
  }

  async close(): Promise<void> {
    const channel = this.#channel
    this.#channel = undefined
    // Closing fails only if the channel has already closed.
    await channel?.close().catch(() => {})
  }

  async #publish(
    { message, channel: source }: Delivery,
    added: object,
    signals: (AbortSignal | undefined)[],
  ): Promise<void> {
    const requireOriginal = () => {
      for (const signal of signals) signal?.throwIfAborted()
      if (!source.isOpen) throw new Error('the broker has taken it back')
    }
    requireOriginal()
    const channel = this.#channel ?? (await this.#open())
    requireOriginal()
    const { fields, properties, content } = message
    const { [DELIVERY_COUNT_HEADER]: _, ...headers } = properties.headers ?? {}
    const options = {
      ...properties,
      headers: { ...headers, ...added, [ORIGINAL_EXCHANGE_HEADER]: fields.exchange },
      mandatory: true,
    }
    await new Promise<void>((resolve, reject) => {
      // The broker also confirms a message that reached no queue, but it returns that message first.
      const returned = () => reject(new Error('the exchange is no longer bound to the queue'))
      channel.once('return', returned)
      channel.publish(this.#exchange, fields.routingKey, content, options, (error) => {
        channel.off('return', returned)
        if (error) reject(error)
        else resolve()
      })
    })
  }

  async #open(): Promise<ConfirmChannel> {
    const channel = await this.#openChannel()
    this.#channel = channel
    // The call that caused the error also fails, and that failure is logged.
    channel.on('error', () => {})
    channel.on('close', () => {
      if (this.#channel === channel) this.#channel = undefined
    })
    // The broker deletes the exchange with its only binding, and so with the queue.
    await channel.assertExchange(this.#exchange, 'fanout', { autoDelete: true })
    await channel.bindQueue(this.#queue, this.#exchange, '')
    return channel
  }
}

/**
 * Returns why the message must be moved, if it must. A copy differs from its original, as in its TTL, so a message is
 * moved only if it would otherwise be dropped or block the queue.
 */
export function reasonToMove(
  { message, channel }: Delivery,
  { heldMs, isOver, failedAlone }: Hold,
): string | undefined {
  const { headers = {} } = message.properties
  const spent = Number(headers[DELIVERY_COUNT_HEADER] ?? 0)
  if (spent >= (isOver ? 1 : MAX_SPENT_DELIVERIES)) return 'requeues would use up its delivery limit'
  const mayMove =
    failedAlone || heldMs >= (ORIGINAL_EXCHANGE_HEADER in headers ? MAX_BLOCKING_BY_COPY_MS : MAX_BLOCKING_MS)
  return channel.isPrefetchFull && mayMove ? 'failed messages fill the prefetch' : undefined
}
