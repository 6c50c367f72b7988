// Background work: `every` and `cron` run on loop.ts, and `retry` stands alone. The consumers in this file and in
// push-consumer.ts feed messages to engine.ts, which runs them (handlers.ts), renews their leases (leases.ts), paces
// failures (throttle.ts) and settles them in batches (batcher.ts). This file polls a queue for the engine.

import { setImmediate as nextTurn } from 'node:timers/promises'
import { refuseUnknownOptions, requireFunctions } from '../common/errors.js'
import { pause } from '../common/wait.js'
import type { Component, ComponentContext } from '../lifecycle/component.js'
import { Outage } from './backoff.js'
import { brokerTimeoutMs, callBroker } from './broker-call.js'
import type { ConsumerEngine } from './engine.js'
import { engineComponent } from './engine-component.js'
import type { EngineQueue, QueueOptions } from './queue.js'

export interface Poll {
  /** Return at most this many messages. A handler is free for each of them, or soon will be. */
  max: number
  /** The longest that a long poll may wait, in milliseconds. It is short enough to return inside the budget. */
  wait: number
  /**
   * Aborts when the call is long overdue. The stop does not abort a poll, because a broker may still assign messages to
   * a poll whose client has gone.
   */
  signal: AbortSignal
}

export interface ConsumerOptions<Message> extends Omit<QueueOptions<Message>, 'name'> {
  /** The consumer's name in logs and in the report. Default: `consumer`. */
  name?: string | undefined
  /** Fetches messages. After a throw, the function is called again with backoff. */
  receive(poll: Poll): Promise<readonly Message[]>
  /** Returns true if an error from `receive` will never go away. The service then stops, and exits 1. */
  isFatal?: ((error: unknown) => boolean) | undefined
}

const OPTIONS = 'name handle concurrency batchSize receive isFatal acknowledge release lease reject groupOf idOf lag'
const MAX_POLL_WAIT_MS = 20_000
/** A poll that has timed out stays open this much longer, since a slow broker may still answer it with messages. */
const LATE_ANSWER_MS = 60_000
/**
 * An empty poll is followed by a pause up to this time, so that a queue with no long polling is not polled in a hot
 * loop.
 */
const MIN_EMPTY_POLL_MS = 200

/**
 * Consumes any queue that can be polled. At the signal it fetches nothing more, finishes what has started, hands back
 * the rest, and waits for the broker to confirm all that before anything closes.
 *
 * @example
 * life.add(consumer({ concurrency: 8, handle, receive: ({ max }) => queue.take(max), acknowledge, release }))
 */
export function consumer<Message>(options: ConsumerOptions<Message>): Component {
  refuseUnknownOptions('consumer', options, OPTIONS.split(' '))
  requireFunctions('consumer', { receive: options.receive })
  return pollingConsumer(options)
}

/** Works as `consumer` does, and also takes the options that only the store's workers give. */
export function pollingConsumer<Message>(
  options: ConsumerOptions<Message> & Pick<EngineQueue<Message>, 'neverAhead' | 'noun'>,
): Component {
  const queue = { ...options, name: options.name ?? 'consumer' }
  const { hooks, engine } = engineComponent('consumer', queue)
  let polling: Promise<void> | undefined
  return {
    ...hooks,
    start(context) {
      polling = pollUntilStop(queue, engine(), context)
    },
    finish: () => polling,
  }
}

/** Resolves once the last poll has returned. */
async function pollUntilStop<Message>(
  queue: ConsumerOptions<Message> & { name: string },
  engine: ConsumerEngine<Message>,
  context: ComponentContext,
): Promise<void> {
  const { stopping, budget, log } = context
  const wait = Math.min(budget.gracePeriod / 6, MAX_POLL_WAIT_MS)
  const batchSize = queue.batchSize ?? Number.POSITIVE_INFINITY
  const outage = new Outage(queue.name, log)
  const polls = new Set<Promise<void>>()
  let reserved = 0
  /** Whether the last poll brought messages. While the queue is empty or down, one poll at a time is enough. */
  let hadMessages = false

  async function poll(max: number): Promise<void> {
    const began = performance.now()
    try {
      // Messages are delivered inside the call, so that those of an answer that comes after the timeout are still
      // handled.
      await callBroker(wait + brokerTimeoutMs(context), async (overdue) => {
        const messages = await queue.receive({ max, wait, signal: delayed(overdue, LATE_ANSWER_MS) })
        hadMessages = messages.length > 0
        engine.deliver(messages)
      })
      outage.over()
      const tooSoon = began + MIN_EMPTY_POLL_MS - performance.now()
      if (!hadMessages && tooSoon > 0) await pause(tooSoon, stopping)
    } catch (error) {
      hadMessages = false
      if (queue.isFatal?.(error)) context.fail(error)
      else await outage.failed('receive', error, stopping)
    }
  }

  while (!stopping.aborted) {
    const max = Math.min(engine.capacity - reserved, batchSize)
    if (max < Math.max(engine.prefetchCount, 1) || (polls.size > 0 && !(hadMessages && max === batchSize))) {
      await engine.changed()
      // Handlers that end together should free their slots for one full poll, not for several small ones.
      await nextTurn()
      continue
    }
    reserved += max
    const pending: Promise<void> = poll(max).then(() => {
      reserved -= max
      polls.delete(pending)
      engine.notify()
    }, context.fail)
    polls.add(pending)
  }
  await Promise.all(polls)
}

/** Returns a signal that aborts `ms` after `signal` does. */
function delayed(signal: AbortSignal, ms: number): AbortSignal {
  const later = new AbortController()
  signal.addEventListener('abort', () => setTimeout(() => later.abort(), ms).unref())
  return later.signal
}
