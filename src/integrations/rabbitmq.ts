// The RabbitMQ adapter feeds the consumer engine from one channel (rabbitmq/channel.ts and subscriptions.ts). A failed
// message is retried in the process. A message that would block the queue or crash the next process is copied to the
// end of the queue (tail-mover.ts and crashes.ts).

import type { Channel, ConfirmChannel, ConsumeMessage } from 'amqplib'
import { brokerTimeoutMs } from '../background/broker-call.js'
import { pushComponent, type Subscriber } from '../background/push-consumer.js'
import type { Handler } from '../background/queue.js'
import { checkSetAside, type SetAsideOptions } from '../background/set-aside.js'
import { FLUSH_MARGIN_MS, Unconfirmed } from '../background/unconfirmed.js'
import { invalidOption, LameduckError, messageOf, refuseUnknownOptions, requireFunctions } from '../common/errors.js'
import { plural } from '../common/text.js'
import { within } from '../common/wait.js'
import type { Component, ComponentContext } from '../lifecycle/component.js'
import type { Log } from '../lifecycle/log.js'
import { type ChannelObserver, ConsumerChannel, type Delivery } from './rabbitmq/channel.js'
import { CrashCounter } from './rabbitmq/crashes.js'
import { TailMover } from './rabbitmq/tail-mover.js'

export type { SetAsideOptions } from '../background/set-aside.js'

/** What amqplib's `connect` resolves to, with or without `recovery`. */
export interface RabbitConnection {
  createChannel(): Promise<Channel>
  createConfirmChannel(): Promise<ConfirmChannel>
  on(event: string, listener: (error: Error) => void): unknown
}

export interface RabbitConsumerOptions {
  /**
   * The result of amqplib's `connect`, which you close yourself. From amqplib 1.1 on, `{ recovery: true }` lets the
   * connection outlive a broker restart.
   */
  connection: RabbitConnection
  /** The name of a queue that exists. */
  queue: string
  /** Gets amqplib's message. Returning acknowledges the message, and throwing fails it. */
  handle: Handler<ConsumeMessage>
  /** The number of handlers that run at once, which is also the prefetch while no message has failed. Default: 1. */
  concurrency?: number | undefined
  /** With `false`, a message whose handler throws goes to the queue's dead-letter exchange, or is dropped if it has none. */
  requeue?: boolean | undefined
  /** Moves a message that keeps failing while others succeed. By default such a message is retried for ever. */
  setAside?: SetAsideOptions<ConsumeMessage> | undefined
  /** The consumer's name in logs and in the report. Default: `rabbitmq:<queue>`. */
  name?: string | undefined
}

const OPTIONS = ['connection', 'queue', 'handle', 'concurrency', 'requeue', 'setAside', 'name']
const ACCESS_REFUSED = 403
const MAX_PREFETCH = 65_535
const MAX_QUEUE_NAME_BYTES = 255
/**
 * A recovering connection delays `createChannel` through an outage, so repeated refusals mean that the connection has
 * ended.
 */
const MAX_CHANNEL_REFUSALS = 3
/**
 * A failed message is held for half of the broker's default `consumer_timeout`. That timeout would close the channel,
 * also for the healthy handlers.
 */
const MAX_HOLD_MS = 15 * 60_000
/** The channel closes after the engine's flush, which may have waited right up to its own margin. */
const CLOSE_MARGIN_MS = FLUSH_MARGIN_MS / 2

/**
 * Consumes a RabbitMQ queue on a channel of its own. At the signal it cancels the consumer, finishes what has started,
 * and closes the channel once the broker has every acknowledgement, so the connection may close right after.
 *
 * @example
 * life.onClose('rabbitmq', () => connection.close())
 * life.add(rabbitConsumer({ connection, queue: 'orders', concurrency: 8, handle }))
 */
export function rabbitConsumer(options: RabbitConsumerOptions): Component {
  checkOptions(options)
  const { connection, queue, handle, concurrency = 1, requeue = true, setAside, name = `rabbitmq:${queue}` } = options
  // Acknowledgements and releases get no reply, and are never retried: a delivery tag ends with its channel, and
  // answering a tag twice is a channel error.
  const { hooks, engine } = pushComponent<Delivery>('rabbitConsumer', {
    name,
    concurrency,
    oneWay: true,
    subscribe,
    isFatal: (error) => error instanceof LameduckError,
    handle: (delivery, signals) => crashes.run(delivery, () => handle(delivery.message, signals)),
    idOf: ({ message }) => message.properties.messageId,
    acknowledge: async (deliveries) => acknowledge(deliveries),
    release: async (deliveries) => void (await Promise.all(deliveries.map(release))),
    reject: requeue ? undefined : ({ channel, message }) => channel.deadLetter(message),
    retries: {
      hold: ({ channel, message }) => channel.hold(message),
      maxHoldMs: MAX_HOLD_MS,
      replace: (delivery, label, hold) => tail.copyIfNeeded(delivery, label, hold),
      setAside: setAside && { ...setAside, to: ({ message }, error, signal) => setAside.to(message, error, signal) },
    },
  })
  let context: ComponentContext
  let tail: TailMover
  let crashes: CrashCounter
  let hasConsumed = false
  let refusals = 0
  let channel: ConsumerChannel | undefined
  let acknowledged = 0
  const unconfirmed = new Unconfirmed()

  const observer = ({ log, stopping }: ComponentContext, delivered: (delivery: Delivery) => void): ChannelObserver => ({
    delivered(delivery) {
      tail.restoreExchange(delivery.message)
      delivered(delivery)
    },
    prefetchFull(failed) {
      log.warn(`${name} holds ${failed} failed messages, and takes no more until one succeeds or is moved`, {
        component: name,
      })
    },
    confirmed(count) {
      acknowledged += count
    },
    lost(count, err) {
      const problem = `cannot acknowledge ${plural(count, 'message')}, which may be delivered again`
      log.error(`${name} ${problem}: ${messageOf(err)}`, { component: name, err })
      if (stopping.aborted) unconfirmed.add(count, err)
    },
  })

  async function release(delivery: Delivery): Promise<void> {
    const { channel, message } = delivery
    const isMoved = crashes.isSuspect(delivery) && (await crashes.move(delivery, Boolean(hooks.stats().finished)))
    if (isMoved) channel.acknowledge([message])
    else channel.requeue(message)
  }

  function stats(): Record<string, number> {
    const counts: Record<string, number> = { ...hooks.stats(), acknowledged }
    if (setAside) counts.setAside = (counts.setAside ?? 0) + crashes.setAside
    if (tail.copied > 0) counts.moved = tail.copied
    return counts
  }

  async function subscribe({ deliver, interrupted }: Subscriber<Delivery>): Promise<() => void> {
    try {
      // After a cancel by the broker the channel is kept, so that running handlers can still acknowledge.
      if (!channel?.isOpen) {
        engine().releaseWaiting()
        refusals++
        channel = new ConsumerChannel(await openChannel(connection), queue, concurrency, observer(context, deliver))
        refusals = 0
        if (context.stopping.aborted) {
          await channel.close()
          throw context.stopping.reason
        }
      }
      await channel.subscribe()
    } catch (error) {
      if (error instanceof LameduckError) throw error
      if (refusals >= MAX_CHANNEL_REFUSALS) throw connectionGone(error)
      throw !hasConsumed && isMisconfigured(error) ? unusableQueue(queue, error) : error
    }
    hasConsumed = true
    channel.interrupted.then(interrupted)
    return () => channel?.cancel()
  }

  return {
    ...hooks,
    attach(given) {
      context = given
      tail = new TailMover(name, queue, () => connection.createConfirmChannel(), context)
      crashes = new CrashCounter(name, setAside, tail, context)
      hooks.attach(context)
      logConnectionErrors(connection, name, context.log)
    },
    announce() {
      // A subscription that the broker has not yet confirmed may deliver too.
      channel?.cancel()
      hooks.announce(context)
    },
    async flush() {
      await hooks.flush().finally(async () => {
        crashes.close()
        const timeoutMs = Math.min(brokerTimeoutMs(context), context.timeLeft() - CLOSE_MARGIN_MS)
        const closing = Promise.all([channel?.close(), tail.close()])
        if (!(await within(timeoutMs, closing))) channel?.abandon(new Error('no answer in time'))
      })
      unconfirmed.throwIfAny(0, 'may')
    },
    stats,
  }
}

const wrongConnection = () =>
  invalidOption(`rabbitConsumer needs "connection": the result of await connect(url), from 'amqplib'.`)

/** A minifier renames the class by which `checkOptions` knows the callback API, so the result is checked too. */
function openChannel(connection: RabbitConnection): Promise<Channel> {
  const opening = connection.createChannel()
  if (typeof opening?.then !== 'function') throw wrongConnection()
  return opening
}

function acknowledge(deliveries: Delivery[]): void {
  const byChannel = new Map<ConsumerChannel, ConsumeMessage[]>()
  for (const { channel, message } of deliveries) {
    const messages = byChannel.get(channel)
    if (messages) messages.push(message)
    else byChannel.set(channel, [message])
  }
  for (const [channel, messages] of byChannel) channel.acknowledge(messages)
}

const watched = new WeakSet<RabbitConnection>()

/** An `error` event with no listener would crash the process. One listener serves all of a connection's consumers. */
function logConnectionErrors(connection: RabbitConnection, component: string, log: Log): void {
  if (watched.has(connection)) return
  watched.add(connection)
  connection.on('error', (err) => log.warn(`the RabbitMQ connection failed: ${messageOf(err)}`, { component, err }))
  connection.on('connect-failed', (err) => log.warn(`cannot reach RabbitMQ: ${messageOf(err)}`, { component, err }))
}

/**
 * The code NOT_FOUND is not enough, because the broker also gives it while a queue's node is down. If a broker words
 * the error differently, a missing queue is logged and retried like an outage.
 */
function isMisconfigured(error: unknown): boolean {
  return Object(error).code === ACCESS_REFUSED || /NOT_FOUND - no queue|ACCESS_REFUSED/.test(messageOf(error))
}

function unusableQueue(queue: string, cause: unknown): LameduckError {
  const fix = 'Declare it before life.start(), and let this user read it.'
  return new LameduckError('LAMEDUCK_QUEUE_UNUSABLE', `cannot consume "${queue}": ${messageOf(cause)}. ${fix}`, {
    cause,
  })
}

function connectionGone(cause: unknown): LameduckError {
  const fix = 'To outlive a broker restart, use connect(url, { recovery: true }), which needs amqplib 1.1 or later.'
  const problem = `the RabbitMQ connection opens no more channels: ${messageOf(cause)}`
  return new LameduckError('LAMEDUCK_CONNECTION_GONE', `${problem}. ${fix}`, { cause })
}

function checkOptions(options: RabbitConsumerOptions): void {
  refuseUnknownOptions('rabbitConsumer', options ?? {}, OPTIONS)
  const { connection, queue, handle, concurrency = 1, requeue = true, setAside } = options ?? {}
  // The callback API's connection has the same methods, but they return no promises.
  if (typeof connection?.createChannel !== 'function' || /Callback/.test(connection.constructor.name)) {
    throw wrongConnection()
  }
  if (typeof queue !== 'string' || queue === '' || Buffer.byteLength(queue) > MAX_QUEUE_NAME_BYTES) {
    throw invalidOption(`rabbitConsumer needs "queue": a queue's name, of 1 to ${MAX_QUEUE_NAME_BYTES} bytes.`)
  }
  requireFunctions('rabbitConsumer', { handle })
  if (concurrency > MAX_PREFETCH) {
    throw invalidOption(`concurrency is ${concurrency}. Give at most ${MAX_PREFETCH}, AMQP's largest prefetch.`)
  }
  if (typeof requeue !== 'boolean') throw invalidOption(`requeue is ${JSON.stringify(requeue)}. Give true or false.`)
  checkSetAside(setAside)
  if (setAside && !requeue) {
    throw invalidOption('setAside counts retries, and with requeue: false there are none. Give only one of the two.')
  }
}
