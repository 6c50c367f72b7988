import { invalidOption, messageOf } from '../../common/errors.js'
import { unsupportedLibrary } from '../../common/libraries.js'
import { wrapMethod } from '../../common/wrap-method.js'
import { PollWindows } from './poll-windows.js'

/** A record as both clients give it. */
export interface KafkaRecord {
  key: Buffer | null
  value: Buffer | null
  offset: string
  timestamp: string
  headers?: Record<string, Buffer | string | (Buffer | string)[] | undefined> | undefined
}

export interface TopicPartition {
  topic: string
  partition: number
}

interface PartitionOffset extends TopicPartition {
  offset: string
}

export interface BatchPayload {
  batch: TopicPartition & { highWatermark: string; messages: KafkaRecord[] }
  resolveOffset(offset: string): void
  heartbeat(): Promise<void>
  /** Returns the function that resumes the partition. */
  pause(): () => void
  isRunning(): boolean
  isStale(): boolean
}

/** What `kafka.consumer()` returns, in kafkajs and in the KafkaJS API of @confluentinc/kafka-javascript. */
export interface KafkaClient {
  connect(): Promise<void>
  subscribe(subscription: { topics: (string | RegExp)[] }): Promise<void>
  run(config: {
    eachBatchAutoResolve?: boolean
    partitionsConsumedConcurrently?: number
    eachBatch?: (payload: BatchPayload) => Promise<void>
  }): Promise<void>
  commitOffsets(offsets: PartitionOffset[]): Promise<void>
  disconnect(): Promise<void>
}

interface Kafkajs extends KafkaClient {
  readonly events?: Record<string, string>
  on(event: 'consumer.crash', listener: (event: { payload: { error: Error; restart: boolean } }) => void): unknown
  on(
    event: 'consumer.group_join',
    listener: (event: { payload: { memberAssignment: Record<string, number[]> } }) => void,
  ): unknown
}

interface Confluent extends KafkaClient {
  committed(partitions: TopicPartition[], timeout: number): Promise<{ offset: string | null }[]>
  assignment(): TopicPartition[]
  _getInternalClient?(): { consume?: unknown } | null
}

interface ClientListener {
  crashed(error: Error, restarts: boolean): void
  joined(): void
}

/** Hides the differences between kafkajs and Confluent's client. */
export interface KafkaDialect {
  connect(): Promise<void>
  /** Resolves once the broker has the offset. `timeout` bounds a native call, which would hold up even process.exit(). */
  commit(position: PartitionOffset, timeout: number): Promise<void>
  /** Rejects if a disconnect could now block the exit. */
  prepareToLeave(timeout: number): Promise<void>
  subscribe(topics: (string | RegExp)[]): Promise<void>
  readonly runOptions: object
  /** Limits the time between two polls. kafkajs needs no limit, since it learns of a rebalance from a heartbeat. */
  readonly pollWindows?: PollWindows
  watch(watcher: ClientListener): void
  /** The partitions that the group last gave to this member. */
  assignment(): TopicPartition[]
}

export function dialectOf(
  consumer: KafkaClient,
  fromBeginning: boolean | undefined,
  concurrency: number,
): KafkaDialect {
  if (!('assignment' in consumer || 'committed' in consumer)) return kafkajs(consumer as Kafkajs, fromBeginning ?? true)
  if (fromBeginning === undefined) return confluent(consumer as Confluent, new PollWindows(concurrency))
  throw invalidOption(
    "Confluent's client takes fromBeginning itself: kafka.consumer({ kafkaJS: { groupId, fromBeginning } }).",
  )
}

export const unsupportedKafkajs = (problem: string) =>
  unsupportedLibrary('kafkaConsumer', 'kafkajs', '2.1 or later', problem)

function kafkajs(consumer: Kafkajs, fromBeginning: boolean): KafkaDialect {
  const events = Object.values(consumer.events ?? {})
  if (!events.includes('consumer.crash') || !events.includes('consumer.group_join')) {
    throw unsupportedKafkajs('its consumer does not report crashes and joins')
  }
  let assignment: TopicPartition[] = []
  return {
    connect: () => consumer.connect(),
    commit: (position) => consumer.commitOffsets([position]),
    async prepareToLeave() {},
    async subscribe(topics) {
      const subscription = { topics, fromBeginning }
      await consumer.subscribe(subscription).catch((error) => {
        // A consumer of kafkajs 1 does not show its version, but it expects a single `topic` and fails with this error.
        throw /Invalid topic undefined/.test(messageOf(error))
          ? unsupportedKafkajs('it takes no list of topics')
          : error
      })
    },
    runOptions: { autoCommit: false },
    watch({ crashed, joined }) {
      consumer.on('consumer.crash', ({ payload }) => crashed(payload.error, payload.restart))
      consumer.on('consumer.group_join', ({ payload }) => {
        assignment = Object.entries(payload.memberAssignment).flatMap(([topic, partitions]) => {
          return partitions.map((partition) => ({ topic, partition }))
        })
        joined()
      })
    },
    assignment: () => assignment,
  }
}

const LIBRDKAFKA_WRONG_STATE = -172

const unsupportedConfluent = (problem: string) =>
  unsupportedLibrary('kafkaConsumer', '@confluentinc/kafka-javascript', '1.11 or later', problem)

class CommitRejected extends Error {}

function confluent(consumer: Confluent, pollWindows: PollWindows): KafkaDialect {
  if (typeof consumer.assignment !== 'function' || typeof consumer.committed !== 'function') {
    throw unsupportedConfluent('its consumer does not tell its partitions and their offsets')
  }
  let assignment: TopicPartition[] = []
  function currentAssignment() {
    try {
      assignment = consumer.assignment()
    } catch {
      // The client answers only while connected, and the report is made after the disconnect. The last answer is kept.
    }
    return assignment
  }
  return {
    async connect() {
      try {
        await consumer.connect()
      } catch (error) {
        // This code may mean that the user has already connected the client. In any other wrong state, subscribing
        // fails.
        if ((error as { code?: unknown }).code !== LIBRDKAFKA_WRONG_STATE) throw error
      }
    },
    // The client's commitOffsets resolves once the request is queued, and hides the answer, so the offset is read back.
    async commit({ topic, partition, offset }, timeout) {
      await consumer.commitOffsets([{ topic, partition, offset }])
      const [stored] = await consumer.committed([{ topic, partition }], Math.ceil(timeout))
      // The client gives offset 0 as null.
      if (Number(stored?.offset ?? 0) < Number(offset)) throw new CommitRejected('the broker rejected the commit')
    },
    // The client's disconnect is a native call with no timeout, so it is made only if the broker answers.
    async prepareToLeave(timeout) {
      const partitions = currentAssignment()
      if (partitions.length > 0) await consumer.committed(partitions, Math.ceil(timeout))
    },
    async subscribe(topics) {
      await consumer.subscribe({ topics })
      // No public API reports a poll, and the inner client exists only once connected.
      const inner = consumer._getInternalClient?.()
      if (typeof inner?.consume !== 'function') throw unsupportedConfluent('the polls of its consumer cannot be seen')
      wrapMethod(inner, 'consume', (consume, args) => {
        pollWindows.polled()
        return consume(...args)
      })
    },
    // The client's auto-commit cannot be turned off from here, but it commits only the offsets of handled messages.
    runOptions: {},
    pollWindows,
    // The client has no crash or join events, and always restarts.
    watch() {},
    assignment: currentAssignment,
  }
}

/** These are the codes of ILLEGAL_GENERATION, UNKNOWN_MEMBER_ID and REBALANCE_IN_PROGRESS. */
const REBALANCE_CODES: unknown[] = [22, 25, 27]

/** Whether the group has moved on, so that the same call cannot succeed before this member joins again. */
export function isRebalance(error: unknown): boolean {
  if (error instanceof CommitRejected) return true
  return (
    error instanceof Error && (REBALANCE_CODES.includes((error as { code?: unknown }).code) || isRebalance(error.cause))
  )
}

/** kafkajs gives up on a broker that is down after a few tries of its own. */
export function isOutage(error: unknown): boolean {
  if (!(error instanceof Error)) return false
  return error.name === 'KafkaJSNumberOfRetriesExceeded' || error.name === 'KafkaJSConnectionError'
}
