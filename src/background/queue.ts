import type { StopSignals } from '../lifecycle/component.js'
import type { HeldRetryOptions } from './held-retries.js'

/** It succeeds by returning, and fails by throwing. Its own calls obey `aborting`, not `stopping`. */
export type Handler<Message> = (message: Message, signals: StopSignals) => unknown

/**
 * One call to the broker. It resolves once the broker has confirmed it, to the messages that the broker rejected, if
 * any. Those are tried again, as all are if it throws. `signal` aborts when the call is given up.
 */
// biome-ignore lint/suspicious/noConfusingVoidType: a call that rejects nothing returns nothing
export type BatchCall<Message> = (messages: Message[], signal: AbortSignal) => Promise<Message[] | void>

/** What the engine needs to know of a queue, however its messages arrive. */
export interface QueueOptions<Message> {
  /** Its name in logs and in the report. */
  name: string
  handle: Handler<Message>
  /** Handlers that run at once. Default: 1. */
  concurrency?: number | undefined
  /** The most messages in one call to the broker. Default: no limit. */
  batchSize?: number | undefined
  acknowledge: BatchCall<Message>
  /** Hands messages back, to be delivered again now. */
  release: BatchCall<Message>
  /** For a queue that takes a message back after a time. */
  lease?:
    | {
        /** Milliseconds from a receive or a renewal until then. */
        duration(): number
        renew: BatchCall<Message>
      }
    | undefined
  /**
   * Hands a message whose handler threw to the broker's retry policy. Without it the message is held for a
   * growing pause, and is then released.
   */
  reject?: ((message: Message, error: unknown) => unknown) | undefined
  /** Messages of one group run one at a time, in order, and a failure hands back those that wait behind it. */
  groupOf?: ((message: Message) => string | undefined) | undefined
  /** Names a message in logs and in the report. Leave its content out. */
  idOf?: ((message: Message) => string | undefined) | undefined
  /** Messages waiting in the broker, if the client knows that anyway. */
  lag?: (() => number | undefined) | undefined
}

/** Adds the options that only the package's own adapters give. */
export interface EngineQueue<Message> extends QueueOptions<Message> {
  /** Its calls get no reply to wait for, so they are spared the cost of a timeout. */
  oneWay?: true
  /** Fetching a message spends one of its attempts, so none is fetched before a slot is free for it. */
  neverAhead?: true
  /** A failed message is released with no pause, since holding it would use up the client's limit on deliveries. */
  releasesAtOnce?: true
  /** Failed messages are tried again in this process, where they would otherwise be released. */
  retries?: HeldRetryOptions<Message> | undefined
  /** What logs and the report call one message. Default: `message`. */
  noun?: 'job'
}
