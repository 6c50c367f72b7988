// The SQS adapter describes a queue to the polling `consumer`: a delete acknowledges a message, and the visibility
// timeout is its lease. sqs/polls.ts limits the long polls.

import {
  type BatchResultErrorEntry,
  ChangeMessageVisibilityBatchCommand,
  DeleteMessageBatchCommand,
  GetQueueAttributesCommand,
  type Message,
  ReceiveMessageCommand,
  type SQSClient,
} from '@aws-sdk/client-sqs'
import { consumer } from '../background/consumer.js'
import type { Handler } from '../background/queue.js'
import { type Duration, formatDuration, parseDuration } from '../common/duration.js'
import { invalidOption, LameduckError, messageOf, refuseUnknownOptions, requireFunctions } from '../common/errors.js'
import type { Component } from '../lifecycle/component.js'
import { Polls } from './sqs/polls.js'

export interface SqsConsumerOptions {
  /** Your own client, which you destroy yourself. If it has a request timeout, keep that timeout above 20 s. */
  client: SQSClient
  /** The queue's URL. A queue whose name ends in `.fifo` is consumed in order. */
  queueUrl: string
  /**
   * Gets the SDK's message, with all its attributes. Returning deletes the message. After a throw, the message comes
   * again when its visibility timeout ends.
   */
  handle: Handler<Message>
  /** The number of handlers that run at once. Default: 1. */
  concurrency?: number | undefined
  /**
   * How long a message stays hidden after a failure or a crash, in whole seconds up to 12 h. Default: the queue's own
   * timeout, and reading that needs the permission `sqs:GetQueueAttributes`.
   */
  visibilityTimeout?: Duration | undefined
  /** The consumer's name in logs and in the report. Default: the queue's name. */
  name?: string | undefined
}

const OPTIONS = ['client', 'queueUrl', 'handle', 'concurrency', 'visibilityTimeout', 'name']
const BATCH_SIZE = 10
const MAX_VISIBILITY_SECONDS = 43_200
/** A renewal stays this far below SQS's 12-hour limit, to allow for the time that the request takes. */
const CAP_MARGIN_SECONDS = 10
const MISSING_QUEUE_ERRORS = ['QueueDoesNotExist', 'AWS.SimpleQueueService.NonExistentQueue', 'InvalidAddress']
const ACCESS_DENIED_ERRORS = ['AccessDenied', 'AccessDeniedException', 'KmsAccessDenied']

/**
 * Consumes a standard or FIFO queue. The messages of a FIFO group run one at a time, in order.
 *
 * @example
 * life.add(sqsConsumer({ client, queueUrl, concurrency: 10, handle: (message) => ship(message.Body) }))
 */
export function sqsConsumer(options: SqsConsumerOptions): Component {
  refuseUnknownOptions('sqsConsumer', options, OPTIONS)
  const { client, queueUrl: QueueUrl, handle, concurrency, visibilityTimeout } = options
  if (typeof client?.send !== 'function') {
    throw invalidOption('sqsConsumer needs "client", an SQSClient from @aws-sdk/client-sqs (version 3 of the SDK).')
  }
  requireFunctions('sqsConsumer', { handle })
  const queueName = queueNameIn(QueueUrl)
  /** The visibility timeout, which is zero until it has been read from the queue. */
  let leaseSeconds = visibilityTimeout === undefined ? 0 : parseVisibility(visibilityTimeout)
  const isFifo = queueName.endsWith('.fifo')
  /** A queue whose attributes are not read may have a redrive policy. */
  let mayRedrive = true
  /** The number of single receives that run side by side, which follows the number of groups that have messages. */
  let parallelReceives = 1
  const polls = new Polls(client)
  /** Each time is taken before the request, so that SQS's own count of 12 hours ends no sooner. */
  const receivedAt = new WeakMap<Message, number>()
  let stopping: AbortSignal

  async function lookUpVisibility(abortSignal: AbortSignal): Promise<number> {
    const command = new GetQueueAttributesCommand({ QueueUrl, AttributeNames: ['VisibilityTimeout', 'RedrivePolicy'] })
    const { Attributes } = await client
      .send(command, { abortSignal })
      .catch(rethrowAsFatal(QueueUrl, 'Allow sqs:GetQueueAttributes, or give the option visibilityTimeout.'))
    mayRedrive = Boolean(Attributes?.RedrivePolicy)
    const seconds = Number(Attributes?.VisibilityTimeout)
    if (seconds >= 1) return seconds
    throw invalidOption(
      `${QueueUrl} has no visibility timeout, so a message would come again while it runs. ` +
        'Set one on the queue, or give the option visibilityTimeout.',
    )
  }

  /** SQS refuses a timeout that would end later than 12 hours after the receipt. */
  async function hideFor(seconds: number, messages: Message[], abortSignal: AbortSignal): Promise<Message[]> {
    const Entries = entriesFor(messages).map((entry, index) => {
      const age = (performance.now() - (receivedAt.get(messages[index] as Message) ?? 0)) / 1000
      const allowed = Math.floor(MAX_VISIBILITY_SECONDS - CAP_MARGIN_SECONDS - age)
      return { ...entry, VisibilityTimeout: Math.max(Math.min(seconds, allowed), Math.min(seconds, 1)) }
    })
    const command = new ChangeMessageVisibilityBatchCommand({ QueueUrl, Entries })
    return rejectedAmong(messages, await client.send(command, { abortSignal }))
  }

  function receive(max: number, wait: number, abortSignal: AbortSignal): Promise<Message[]> {
    return polls.run(Math.floor(wait / 1000), async (WaitTimeSeconds) => {
      const command = new ReceiveMessageCommand({
        QueueUrl,
        MaxNumberOfMessages: max,
        WaitTimeSeconds,
        // Every receive states the timeout, so that renewals stay in step if someone shortens the queue's own timeout.
        VisibilityTimeout: leaseSeconds,
        MessageAttributeNames: ['All'],
        MessageSystemAttributeNames: ['All'],
        // An older SDK knows MessageSystemAttributeNames only by this name. Without either, a FIFO message has no group
        // id.
        AttributeNames: ['All'],
      })
      const sentAt = performance.now()
      const { Messages = [] } = await client
        .send(command, { abortSignal })
        .catch(rethrowAsFatal(QueueUrl, 'Allow sqs:ReceiveMessage, and kms:Decrypt if the queue has a KMS key.'))
      for (const message of Messages) receivedAt.set(message, sentAt)
      return Messages
    })
  }

  /**
   * Receives one message per request. A batch could hold several messages of a group, and the messages behind a failing
   * one would be received as often as it is, and follow it to the dead-letter queue without having run. A message that
   * is received alone locks its group.
   */
  async function receiveSingly(max: number, wait: number, signal: AbortSignal): Promise<Message[]> {
    const messages = await receive(1, wait, signal)
    if (messages.length === 0 || stopping.aborted) return messages
    // The first message must be handled even if the further receives fail. The next poll reports an error that lasts.
    const more = Array.from({ length: Math.min(parallelReceives, max - 1) }, () =>
      receive(1, 0, signal).catch(() => []),
    )
    const others = (await Promise.all(more)).flat()
    parallelReceives = 2 * others.length + 1
    return [...messages, ...others]
  }

  const component = consumer<Message>({
    name: options.name ?? queueName,
    handle,
    concurrency,
    batchSize: BATCH_SIZE,
    async receive({ max, wait, signal }) {
      leaseSeconds ||= await lookUpVisibility(signal)
      return isFifo && mayRedrive ? receiveSingly(max, wait, signal) : receive(max, wait, signal)
    },
    isFatal: (error) => error instanceof LameduckError,
    async acknowledge(messages, abortSignal) {
      const command = new DeleteMessageBatchCommand({ QueueUrl, Entries: entriesFor(messages) })
      return rejectedAmong(messages, await client.send(command, { abortSignal }))
    },
    // During the stop, a message stays hidden until this consumer's open polls have ended. Such a poll would take the
    // message straight back, and spend another receive.
    release: (messages, signal) => hideFor(stopping.aborted ? polls.secondsLeft() : 0, messages, signal),
    lease: {
      duration: () => leaseSeconds * 1000,
      renew: (messages, signal) => hideFor(leaseSeconds, messages, signal),
    },
    // Making the message visible sooner would spend a redrive policy's receives in moments.
    reject() {},
    // On a standard queue a group id names a tenant, and promises no order.
    groupOf: isFifo ? (message) => message.Attributes?.MessageGroupId : undefined,
    idOf: (message) => message.MessageId,
  })
  return {
    ...component,
    attach(context) {
      stopping = context.stopping
      component.attach?.(context)
    },
  }
}

function queueNameIn(queueUrl: string): string {
  const name = typeof queueUrl === 'string' && /^https?:\/\/.+\/([^/]+)\/?$/.exec(queueUrl)?.[1]
  if (name) return name
  throw invalidOption(
    `queueUrl is ${JSON.stringify(queueUrl)}. Give the queue's URL, not its name or ARN: ` +
      'https://sqs.<region>.amazonaws.com/<account>/<name>.',
  )
}

function parseVisibility(duration: Duration): number {
  const ms = parseDuration(duration, 'visibilityTimeout')
  const seconds = ms / 1000
  if (Number.isInteger(seconds) && seconds >= 1 && seconds <= MAX_VISIBILITY_SECONDS) return seconds
  throw invalidOption(
    `visibilityTimeout is ${formatDuration(ms)}, but SQS takes whole seconds from 1s to 12h. ` +
      'A number counts milliseconds; for seconds write a unit, such as 30s.',
  )
}

/** Turns an error that no retry can cure into a LameduckError, which is fatal. */
function rethrowAsFatal(queueUrl: string, howToGetAccess: string) {
  return (cause: Error): never => {
    if (MISSING_QUEUE_ERRORS.includes(cause.name)) {
      const problem = `There is no queue at ${queueUrl}. Check the URL, and the client's region and account.`
      throw new LameduckError('LAMEDUCK_NO_QUEUE', problem, { cause })
    }
    if (!ACCESS_DENIED_ERRORS.includes(cause.name)) throw cause
    const problem = `Access to ${queueUrl} is denied (${messageOf(cause)}). ${howToGetAccess}`
    throw new LameduckError('LAMEDUCK_ACCESS_DENIED', problem, { cause })
  }
}

/**
 * An entry's id is its position, because one batch can hold two deliveries of a message, and SQS refuses a repeated id.
 */
function entriesFor(messages: Message[]) {
  return messages.map(({ ReceiptHandle }, index) => ({ Id: String(index), ReceiptHandle }))
}

/**
 * Returns the messages whose entries failed, which SQS reports inside HTTP 200. Throws if all failed, as on the last
 * retry of one message, so that the log has SQS's reason.
 */
function rejectedAmong(
  messages: Message[],
  { Failed = [] }: { Failed?: BatchResultErrorEntry[] | undefined },
): Message[] {
  const [first] = Failed
  if (first && Failed.length === messages.length)
    throw new Error([first.Code, first.Message].filter(Boolean).join(': '))
  return messages.filter((_, index) => Failed.some(({ Id }) => Id === String(index)))
}
