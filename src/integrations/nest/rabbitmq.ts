import type { Channel, ConsumeMessage } from 'amqplib'
import { brokerTimeoutMs } from '../../background/broker-call.js'
import { FLUSH_MARGIN_MS } from '../../background/unconfirmed.js'
import { LameduckError } from '../../common/errors.js'
import { plural } from '../../common/text.js'
import { within } from '../../common/wait.js'
import type { Component, ComponentContext } from '../../lifecycle/component.js'
import { appHasRead } from '../../lifecycle/time-left.js'
import { type RunningCall, RunningCalls } from './calls.js'
import { patch, unsupported } from './internals.js'
import { type Transport, wrapHandlers } from './transport.js'

/** The ChannelWrapper of amqp-connection-manager, which outlives the channels that it opens. */
interface ChannelWrapper {
  addSetup(setup: (channel: Channel) => Promise<void>): Promise<void>
}

interface ServerRmq extends Transport {
  channel: ChannelWrapper | null
  noAck: boolean
}

interface RmqContext {
  getMessage?(): object
}

const LIBRARY = '@nestjs/microservices'

export function rabbitTransport(transport: Transport): Component {
  const missing = ['channel', 'noAck'].find((field) => !(field in transport))
  if (missing) throw unsupported(LIBRARY, `its ServerRMQ has no ${missing}`)
  return new RabbitTransport(transport as ServerRmq)
}

/**
 * Stops a RabbitMQ microservice. It cancels the consumer at the signal, and lets the app close only once the broker has
 * every reply and acknowledgement.
 */
class RabbitTransport implements Component {
  readonly name = 'rabbitmq'
  readonly #server: ServerRmq
  readonly #calls = new RunningCalls()
  /** A delivery also covers the time before its handler is called, which a deserializer may spend on the network. */
  readonly #deliveries = new RunningCalls()
  readonly #cancels = new Map<string, Promise<unknown>>()
  readonly #pendingReplies = new Set<Promise<unknown>>()
  #failedReplies = 0
  #watchedWrapper: ChannelWrapper | undefined
  /** The channel that was open at the signal. An acknowledgement is valid only on the channel of its message. */
  #channel: Channel | undefined
  #subscriptionsFound: Promise<unknown> | undefined
  #handlersAtSignal = 0
  /** The message behind each running call of an event handler. */
  readonly #events = new WeakMap<RunningCall, object>()
  /** The messages that the app has acknowledged, or rejected for good. */
  readonly #settled = new WeakSet<object>()
  readonly #watchedChannels = new WeakSet<Channel>()
  #aborted: RunningCall[] = []

  constructor(server: ServerRmq) {
    this.#server = server
  }

  attach({ stopping }: ComponentContext): void {
    const server = this.#server
    wrapHandlers(server, ({ label, isEvent, rpcContext, run }) =>
      this.#calls.follow(label, (call) => {
        const message = isEvent && (rpcContext as RmqContext | undefined)?.getMessage?.()
        if (message) this.#events.set(call, message)
        return run()
      }),
    )
    // Nest subscribes again after each reconnection. The callback ends a listen() that is still waiting.
    patch(LIBRARY, server, 'setupChannel', async (setUp, [channel, callback]) =>
      stopping.aborted ? (callback as () => void)() : setUp(channel, callback),
    )
    patch(LIBRARY, server, 'handleMessage', async (handle, args) => {
      const [message, channel] = args as [ConsumeMessage | null, Channel]
      this.#watchReplies(stopping)
      if (channel) this.#watchAcknowledgements(channel)
      if (message && stopping.aborted) {
        this.#cancel(channel, message.fields.consumerTag)
        // With `noAck` the broker has already forgotten the message, so it must be handled here.
        if (!server.noAck) return channel.nack(message, false, true)
      }
      return this.#deliveries.follow('delivery', () => handle(...args))
    })
  }

  announce(): void {
    this.#handlersAtSignal = Math.max(this.#calls.running.size, this.#deliveries.running.size)
    this.#subscriptionsFound = this.#server.channel?.addSetup(async (channel) => {
      this.#channel ??= channel
      // If amqplib's private map of consumers is missing, each consumer is cancelled at its next delivery.
      const consumers: unknown = Reflect.get(channel, 'consumers')
      if (consumers instanceof Map) for (const tag of consumers.keys()) this.#cancel(channel, tag)
    })
  }

  /** Waits for the cancels. The broker answers a cancel only after the consumer's last delivery. */
  async finish(context: ComponentContext): Promise<void> {
    const cancelled = Promise.resolve(this.#subscriptionsFound).then(() => Promise.all(this.#cancels.values()))
    await within(Math.min(brokerTimeoutMs(context), context.timeLeft()), cancelled)
  }

  inFlight(): Iterable<string> {
    return this.#calls.running.size > 0 ? this.#calls.labels() : this.#deliveries.labels()
  }

  abort({ aborting }: ComponentContext): void {
    if (appHasRead(aborting)) this.#aborted = [...this.#calls.running]
  }

  /**
   * An aborted event that was not acknowledged goes back to its queue, and is no loss. Any other aborted call is lost.
   */
  lost(): string[] {
    const goesBack = (event: object | undefined) => event && !this.#server.noAck && !this.#settled.has(event)
    return this.#aborted.filter((call) => !goesBack(this.#events.get(call))).map(({ label }) => label)
  }

  cut(): void {
    this.#calls.cut()
    this.#deliveries.cut()
  }

  /**
   * Waits until the broker has confirmed replies and acknowledgements. The channel stays open for Nest to close,
   * because a shutdown hook may still acknowledge messages that it has buffered.
   */
  async flush(context: ComponentContext): Promise<void> {
    const timeLeft = () => context.timeLeft() - FLUSH_MARGIN_MS
    const sendReplies = async () => {
      // Nest sends the values of one reply in turn, each after the broker has confirmed the previous value.
      while (this.#pendingReplies.size > 0) {
        await Promise.all(this.#pendingReplies)
        await new Promise(setImmediate)
      }
    }
    await within(timeLeft(), sendReplies())
    const acknowledged = this.#server.noAck || (await this.#roundTrip(Math.min(timeLeft(), brokerTimeoutMs(context))))

    const replies = this.#pendingReplies.size + this.#failedReplies
    const unconfirmed = [
      replies > 0 && `the replies to ${plural(replies, 'message')}`,
      !acknowledged &&
        this.#handlersAtSignal > 0 &&
        `the acknowledgement of ${plural(this.#handlersAtSignal, 'message')}, which may be delivered again`,
    ].filter(Boolean)
    if (unconfirmed.length === 0) return
    throw new LameduckError('LAMEDUCK_UNCONFIRMED', `the broker did not confirm ${unconfirmed.join(', or ')}`)
  }

  /**
   * Confirms the acknowledgements sent so far. The broker does not answer an acknowledgement, but it handles a channel
   * in order, so its answer to any later command serves.
   */
  async #roundTrip(timeoutMs: number): Promise<boolean> {
    try {
      return this.#channel !== undefined && (await within(timeoutMs, this.#channel.prefetch(1)))
    } catch {
      return false
    }
  }

  #cancel(channel: Channel, consumerTag: string): void {
    if (this.#cancels.has(consumerTag)) return
    // A cancel fails only on a channel that has closed, which delivers nothing more.
    const cancel = async () => channel.cancel(consumerTag)
    this.#cancels.set(
      consumerTag,
      cancel().catch(() => {}),
    )
  }

  #watchAcknowledgements(channel: Channel): void {
    if (this.#watchedChannels.has(channel)) return
    this.#watchedChannels.add(channel)
    const watch = (name: string, settles: (args: unknown[]) => boolean) =>
      patch(LIBRARY, channel, name, (send, args) => {
        if (settles(args)) this.#settled.add(Object(args[0]))
        return send(...args)
      })
    watch('ack', () => true)
    watch('nack', ([, , requeue]) => requeue === false)
    watch('reject', ([, requeue]) => requeue === false)
  }

  #watchReplies(stopping: AbortSignal): void {
    const wrapper = this.#server.channel
    if (!wrapper || wrapper === this.#watchedWrapper) return
    this.#watchedWrapper = wrapper
    patch(LIBRARY, wrapper, 'sendToQueue', (send, args) => {
      const sent = send(...args)
      const settled: Promise<unknown> = Promise.resolve(sent)
        .catch(() => stopping.aborted && this.#failedReplies++)
        .then(() => this.#pendingReplies.delete(settled))
      this.#pendingReplies.add(settled)
      return sent
    })
  }
}
