import type { StopSignals } from '../lifecycle/component.js'
import type { HeldRetryOptions } from './held-retries.js'

/**
 * Handles one message. A handler succeeds by returning and fails by throwing. Pass `aborting`, not `stopping`, to the
 * calls that the handler makes.
 */
export type Handler<Message> = (message: Message, signals: StopSignals) => unknown

/**
 * Makes one call to the broker, and resolves once the broker has answered. The result is the messages that the broker
 * rejected, if any. Rejected messages are sent again, and after a throw all messages are. `signal` aborts when the call
 * times out.
 */
// biome-ignore lint/suspicious/noConfusingVoidType: a call that rejects nothing returns nothing
export type BatchCall<Message> = (messages: Message[], signal: AbortSignal) => Promise<Message[] | void>

/** Describes a queue to the engine, whether its messages are polled or pushed. */
export interface QueueOptions<Message> {
  /** The consumer's name in logs and in the report. */
  name: string
  handle: Handler<Message>
  /** The number of handlers that run at once. Default: 1. */
  concurrency?: number | undefined
  /** The most messages in one call to the broker. Default: no limit. */
  batchSize?: number | undefined
  /** Tells the broker that the messages were handled, so that they are not delivered again. */
  acknowledge: BatchCall<Message>
  /** Hands messages back, to be delivered again now. */
  release: BatchCall<Message>
  /**
   * Give this for a queue that takes a message back after a time. Each lease is renewed until its message is settled.
   */
  lease?:
    | {
        /** Returns the milliseconds from a receive or a renewal until the queue takes the message back. */
        duration(): number
        renew: BatchCall<Message>
      }
    | undefined
  /**
   * Hands a message whose handler threw to the broker's retry policy. By default the message is held for a growing
   * pause, and is then released.
   */
  reject?: ((message: Message, error: unknown) => unknown) | undefined
  /**
   * Names a message's group. Messages of one group run one at a time, in order, and a failure hands back the group's
   * waiting messages.
   */
  groupOf?: ((message: Message) => string | undefined) | undefined
  /** Names a message in logs and in the report. Leave the message's content out of the name. */
  idOf?: ((message: Message) => string | undefined) | undefined
  /** Returns the number of messages that wait in the broker, if the client knows that number without a request. */
  lag?: (() => number | undefined) | undefined
}

/** Adds the options that only the package's own adapters give. */
export interface EngineQueue<Message> extends QueueOptions<Message> {
  /** The broker does not reply to acknowledgements and releases, so those calls need no timeout. */
  oneWay?: true
  /** Fetching a message spends one of its attempts, so no message is fetched before a slot is free. */
  neverAhead?: true
  /** A failed message is released with no pause, since holding it would use up the client's limit on deliveries. */
  releasesAtOnce?: true
  /** Failed messages are tried again in this process, where they would otherwise be released. */
  retries?: HeldRetryOptions<Message> | undefined
  /** The word for one message in logs and in the report. Default: `message`. */
  noun?: 'job'
}
