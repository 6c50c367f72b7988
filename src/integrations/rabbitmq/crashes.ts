import { AsyncLocalStorage } from 'node:async_hooks'
import type { ConsumeMessage } from 'amqplib'
import { labelFor } from '../../background/handlers.js'
import { SetAside, type SetAsideOptions } from '../../background/set-aside.js'
import { isStoppingForFailure } from '../../background/stop-context.js'
import type { ComponentContext } from '../../lifecycle/component.js'
import type { Delivery } from './channel.js'
import type { TailMover } from './tail-mover.js'

const CRASHES_HEADER = 'x-lameduck-crashes'

/**
 * Keeps a message that crashes the process from blocking its queue. The count of its crashes is kept in a header, which
 * outlives the process.
 */
export class CrashCounter {
  readonly #context: ComponentContext
  readonly #tail: TailMover
  readonly #setAside: SetAside<ConsumeMessage>
  /** Failed messages stay in this set, since a handler may throw and leave an unhandled rejection behind. */
  readonly #started = new WeakSet<Delivery>()
  /** Tracing slows every promise in the process, so only a message that has been through a crash is traced. */
  readonly #traced = new AsyncLocalStorage<Delivery>()
  #lastUncaught: { error: unknown; source: Delivery | undefined } | undefined
  #isWatching = false

  constructor(
    name: string,
    setAside: SetAsideOptions<ConsumeMessage> | undefined,
    tail: TailMover,
    context: ComponentContext,
  ) {
    this.#context = context
    this.#tail = tail
    this.#setAside = new SetAside(name, setAside, context)
  }

  get setAside(): number {
    return this.#setAside.stats().setAside ?? 0
  }

  run(delivery: Delivery, handle: () => unknown): unknown {
    this.#started.add(delivery)
    if (!this.#setAside.isOn || crashesOf(delivery) === 0) return handle()
    if (!this.#isWatching) process.on('uncaughtExceptionMonitor', this.#noteUncaught)
    this.#isWatching = true
    return this.#traced.run(delivery, handle)
  }

  /** Whether this unfinished message may have caused the stop. */
  isSuspect(delivery: Delivery): boolean {
    return isStoppingForFailure(this.#context) && this.#started.has(delivery) && delivery.channel.isOpen
  }

  /**
   * Resolves to true once the message is set aside or copied to the end of its queue. Only then may the original be
   * acknowledged.
   */
  async move(delivery: Delivery, othersSucceeded: boolean): Promise<boolean> {
    const { message } = delivery
    const label = labelFor(message.properties.messageId)
    const before = crashesOf(delivery)
    const uncaught = this.#lastUncaught
    // An outage can make every handler crash, so the count passes 1 only in a process where another message has
    // succeeded.
    const isCulprit = uncaught?.source === delivery && (before > 1 || othersSucceeded)
    const count = isCulprit ? before + 1 : Math.max(before, 1)
    const failures = { all: count, counted: count }
    if (isCulprit && (await this.#setAside.moveIfOutOfAttempts(message, label, failures, uncaught.error))) return true
    return this.#tail.copyAtStop(delivery, label, 'it was unfinished when the service failed', {
      [CRASHES_HEADER]: count,
    })
  }

  close(): void {
    process.off('uncaughtExceptionMonitor', this.#noteUncaught)
    this.#traced.disable()
  }

  /** Node calls a monitor in the asynchronous context that threw. An error after the signal did not cause the stop. */
  readonly #noteUncaught = (error: unknown): void => {
    if (!this.#context.stopping.aborted) this.#lastUncaught = { error, source: this.#traced.getStore() }
  }
}

function crashesOf({ message }: Delivery): number {
  const count = message.properties.headers?.[CRASHES_HEADER]
  return Number.isInteger(count) && count > 0 ? count : 0
}
