// The Kafka adapter does not use the consumer engine, since the client fetches and schedules the batches.
// kafka/batches.ts runs each batch in order, claim.ts commits its offsets, and client.ts hides the differences between
// the two clients.

import { Outage } from '../background/backoff.js'
import type { Handler } from '../background/queue.js'
import { checkSetAside, type SetAsideOptions } from '../background/set-aside.js'
import { FLUSH_MARGIN_MS } from '../background/unconfirmed.js'
import { invalidOption, messageOf, refuseUnknownOptions, requireCount, requireFunctions } from '../common/errors.js'
import { deferred, within } from '../common/wait.js'
import type { Component, ComponentContext } from '../lifecycle/component.js'
import { Batches, type KafkaMessage } from './kafka/batches.js'
import { callTimeoutMs } from './kafka/claim.js'
import { type BatchPayload, dialectOf, isOutage, type KafkaClient, unsupportedKafkajs } from './kafka/client.js'

export type { SetAsideOptions } from '../background/set-aside.js'
export type { KafkaMessage } from './kafka/batches.js'
export type { KafkaClient, KafkaRecord } from './kafka/client.js'

export interface KafkaConsumerOptions {
  /** The result of `kafka.consumer()`. The component connects, subscribes, runs and disconnects this consumer. */
  consumer: KafkaClient
  /** The topics to subscribe to, as names or regular expressions. */
  topics: readonly (string | RegExp)[]
  /**
   * Handles one message. Returning commits its offset. After a throw, its partition pauses and the message comes again.
   */
  handle: Handler<KafkaMessage>
  /** The number of partitions that are handled at once. Default: 1. */
  concurrency?: number | undefined
  /**
   * Whether a partition with no committed offset starts from its beginning. Default: true, since starting from the end
   * skips messages that arrive during a deploy. This option is for kafkajs; Confluent's client has its own.
   */
  fromBeginning?: boolean | undefined
  /** Moves a message that keeps failing while others succeed. By default such a message blocks its partition. */
  setAside?: SetAsideOptions<KafkaMessage> | undefined
  /** The consumer's name in logs and in the report. Default: `kafka`. */
  name?: string | undefined
}

const OPTIONS = ['consumer', 'topics', 'handle', 'concurrency', 'fromBeginning', 'setAside', 'name']
const CLIENT_METHODS = ['connect', 'subscribe', 'run', 'commitOffsets', 'disconnect'] as const
/** Before it leaves the group, kafkajs waits for the fetch under way, which takes up to 5 s by default. */
const MAX_LEAVE_MS = 10_000

/**
 * Consumes with kafkajs or Confluent's client: in order within a partition, committing only what was handled. At the
 * signal it starts nothing more, lets running handlers finish, commits, and then leaves the group.
 *
 * @example
 * life.add(kafkaConsumer({ consumer: kafka.consumer({ groupId }), topics: ['orders'], concurrency: 4, handle }))
 */
export function kafkaConsumer(options: KafkaConsumerOptions): Component {
  checkOptions(options)
  const { consumer, topics, handle, concurrency = 1, setAside, name = 'kafka' } = options
  const dialect = dialectOf(consumer, options.fromBeginning, concurrency)
  const leaveBegan = deferred<void>()
  let batches: Batches
  let joining: Promise<void> | undefined
  let leaving: Promise<void> | undefined

  async function join({ stopping, log, fail }: ComponentContext): Promise<void> {
    const outage = new Outage(name, log)
    dialect.watch({
      joined: () => outage.over(),
      crashed(error, restarts) {
        if (stopping.aborted) return
        if (restarts)
          log.warn(`${name} cannot consume: ${messageOf(error)}; restarting`, { component: name, err: error })
        else fail(error)
      },
    })
    function eachBatch(payload: BatchPayload): Promise<void> {
      // Only a batch without `pause` reveals kafkajs 2.0, a release that also blocks the event loop while its brokers
      // are down.
      const canPause = typeof payload.pause === 'function'
      if (!canPause && !stopping.aborted) fail(unsupportedKafkajs('a batch cannot pause its partition'))
      // A batch that is returned unhandled is fetched again at once, so a batch that arrives after the signal is kept
      // until the client stops.
      return stopping.aborted || !canPause ? leaveBegan.promise : batches.run(payload)
    }
    while (!stopping.aborted) {
      try {
        await dialect.connect()
        if (stopping.aborted) return
        await dialect.subscribe([...topics])
        if (stopping.aborted) return
        const settings = { eachBatchAutoResolve: false, partitionsConsumedConcurrently: concurrency }
        return await consumer.run({ ...settings, ...dialect.runOptions, eachBatch })
      } catch (error) {
        if (isOutage(error)) await outage.failed('connect', error, stopping)
        else return stopping.aborted ? undefined : fail(error)
      }
    }
  }

  /**
   * Leaves the group without waiting for the close phase, since no other member can read these partitions until then.
   */
  async function leave(context: ComponentContext): Promise<void> {
    // kafkajs does not leave a group that it is still joining.
    await joining
    await batches.settled()
    try {
      await dialect.prepareToLeave(callTimeoutMs(context))
      const disconnected = consumer.disconnect()
      leaveBegan.resolve()
      await disconnected
    } catch (err) {
      context.log.warn(`${name} cannot leave its group: ${messageOf(err)}`, { component: name, err })
    }
  }

  return {
    name,
    attach(context) {
      batches = new Batches({ name, dialect, handle, setAside }, context)
    },
    start(context) {
      joining = join(context).catch(context.fail)
    },
    announce(context) {
      leaving = leave(context)
    },
    inFlight: () => batches.inFlight(),
    // The offset of a message whose handler was aborted is not committed.
    lost: () => [],
    cut: () => batches.cut(),
    async flush({ timeLeft }) {
      await within(timeLeft() - FLUSH_MARGIN_MS, batches.settled())
      batches.throwIfUnconfirmed()
    },
    async close({ timeLeft, log }) {
      if (await within(Math.min(timeLeft() - FLUSH_MARGIN_MS, MAX_LEAVE_MS), leaving)) return
      log.warn(`${name} did not leave its group in time, so its partitions wait for the session timeout`, {
        component: name,
      })
    },
    stats: () => batches.stats(dialect.assignment()),
  }
}

function checkOptions(options: KafkaConsumerOptions): void {
  refuseUnknownOptions('kafkaConsumer', options, OPTIONS)
  const { consumer, topics, handle, concurrency = 1, fromBeginning = false } = options
  requireFunctions('kafkaConsumer', { handle })
  requireCount('concurrency', concurrency)
  checkSetAside(options.setAside)
  if (CLIENT_METHODS.some((method) => typeof consumer?.[method] !== 'function')) {
    throw invalidOption(
      'kafkaConsumer needs "consumer": what kafka.consumer() returns, in kafkajs or Confluent\'s KafkaJS API.',
    )
  }
  const isTopic = (topic: unknown) => topic instanceof RegExp || (typeof topic === 'string' && topic !== '')
  if (!Array.isArray(topics) || topics.length === 0 || !topics.every(isTopic)) {
    throw invalidOption('kafkaConsumer needs "topics": a list of names or regular expressions, such as [\'orders\'].')
  }
  if (typeof fromBeginning !== 'boolean') {
    throw invalidOption(`fromBeginning is ${JSON.stringify(fromBeginning)}. Give true or false.`)
  }
}
