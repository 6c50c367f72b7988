import { constants } from 'node:os'
import { setImmediate as nextTurn } from 'node:timers/promises'
import { formatDuration } from '../../common/duration.js'
import { LameduckError } from '../../common/errors.js'
import { wrapMethod } from '../../common/wrap-method.js'
import type { ComponentContext } from '../component.js'
import type { ProcessExit } from './exit.js'
import { HandlerTracer, TracedHandler } from './handler-tracer.js'
import { exitCodeOf, type Signal, type SignalListeners } from './signals.js'

const POLL_MS = 2
/**
 * Each wait ends this long before its step would time out, so that only `awaitRemainingWork` reports a slow handler.
 */
const TIMEOUT_MARGIN_MS = 50

/**
 * Runs the app's own handlers of the stop signal as clean-up. A call that would have ended the process ends only the
 * handler that made the call.
 */
export class SignalHandlers {
  /** The first failure code with which a handler has called `process.exit()`. */
  failureCode: number | undefined
  /** Whether the process would be gone by now without the lifecycle, and so not wait for an empty event loop. */
  wouldHaveExited = false
  readonly #signal: Signal
  readonly #listeners: SignalListeners
  readonly #exit: ProcessExit
  readonly #tracer = new HandlerTracer()
  readonly #handlers: TracedHandler[] = []
  #calling: Promise<unknown> | undefined
  #calledAt = 0

  constructor(signal: Signal, listeners: SignalListeners, exit: ProcessExit) {
    this.#signal = signal
    this.#listeners = listeners
    this.#exit = exit
  }

  /** Calls the handlers, unless that has been done. */
  call(context: ComponentContext): Promise<unknown> {
    if (this.#calling) return this.#calling
    this.#calledAt = performance.now()
    this.#holdExits(context)
    const listeners = this.#listeners.othersOf(this.#signal)
    // Clean-up may have begun without a handler. An empty handler stands in for it, so that the stop waits.
    const calls = listeners.length > 0 ? listeners : [() => {}]
    this.#calling = Promise.all(calls.map((call) => this.#callOne(call, context)))
    return this.#calling
  }

  /**
   * Runs as the first close step. It calls the handlers, and waits while they have a promise or an operation pending.
   */
  async callAndWait(context: ComponentContext): Promise<void> {
    await this.call(context)
    // This lets the callbacks of server.close() run.
    await nextTurn()
    // A promise that a handler did not return may never settle, so it must not use up the time of the other steps.
    const reservedMs = context.timeLeft() / 2
    const isAtWork = ({ promise, operations }: TracedHandler) =>
      promise === 'pending'
        ? context.timeLeft() > TIMEOUT_MARGIN_MS
        : operations.size > 0 && context.timeLeft() > reservedMs
    await this.#waitWhile(() => this.#running().some(isAtWork))
  }

  /**
   * Runs as the last close step. For a handler whose end is not known, it waits until the event loop is empty, as Node
   * would. With `trustsPromises`, a handler is over once its promise has settled, though Node would have waited on.
   */
  async awaitRemainingWork({ timeLeft, log }: ComponentContext, trustsPromises: boolean): Promise<void> {
    const mayGoOn = ({ promise, operations, hasTimers }: TracedHandler) => {
      if (promise === 'pending' || operations.size > 0 || hasTimers) return true
      return !this.wouldHaveExited && (promise === 'none' || !trustsPromises)
    }
    const unfinished = () => this.#running().filter(mayGoOn)
    await this.#waitWhile(() => unfinished().length > 0 && timeLeft() > TIMEOUT_MARGIN_MS)
    this.#tracer.disable()
    const allowed = formatDuration(performance.now() - this.#calledAt)
    if (unfinished().some(({ promise, operations }) => promise === 'pending' || operations.size > 0)) {
      const message = `a ${this.#signal} handler was still at work after ${allowed}`
      throw new LameduckError('LAMEDUCK_HANDLER_UNFINISHED', message)
    }
    if (unfinished().length === 0) return
    const handles = [...new Set(process.getActiveResourcesInfo())].join(', ')
    log.warn(
      `a ${this.#signal} handler gave no sign of its end, and handles (${handles}) kept the process alive for ` +
        `${allowed}. Close them, or call process.exit() when the clean-up is done.`,
    )
  }

  /** Stops waiting for the handler that is calling `life.shutdown()`, or the two would wait for each other. */
  releaseCaller(): void {
    const handler = this.#tracer.current
    if (handler) handler.ended = true
  }

  #running(): TracedHandler[] {
    return this.#handlers.filter(({ ended }) => !ended)
  }

  #callOne(call: () => unknown, context: ComponentContext): Promise<void> {
    const handler = new TracedHandler()
    this.#handlers.push(handler)
    const fail = (error: unknown) => {
      if (!handler.ended) context.fail(error)
      handler.ended = true
    }
    return this.#tracer.call(handler, () => {
      try {
        const result = call()
        if (typeof Object(result).then !== 'function') return
        handler.promise = 'pending'
        Promise.resolve(result).then(() => {
          handler.promise = 'settled'
        }, fail)
      } catch (error) {
        fail(error)
      }
    })
  }

  /**
   * Polls until `isWaiting` is false or the event loop is empty, which ends every handler. It keeps no process alive.
   */
  #waitWhile(isWaiting: () => boolean): Promise<void> {
    if (!isWaiting()) return Promise.resolve()
    // In a cluster worker, the channel to the primary alone would keep the event loop from running empty.
    process.channel?.unref()
    return new Promise((resolve) => {
      const done = () => {
        clearInterval(poll)
        process.off('beforeExit', onEmptyLoop)
        resolve()
      }
      const onEmptyLoop = () => {
        for (const handler of this.#handlers) handler.ended = true
        done()
      }
      const poll = setInterval(() => isWaiting() || done(), POLL_MS).unref()
      process.on('beforeExit', onEmptyLoop)
    })
  }

  /** Makes `process.exit()`, and a stop signal that the process sends to itself, end only the calling handler. */
  #holdExits(context: ComponentContext): void {
    this.#exit.intercept((code) => {
      const caller = this.#tracer.current
      // A timer that forces the exit would never have fired, if another handler has exited before it.
      const isLateWatchdog = this.wouldHaveExited && caller !== undefined && this.#tracer.isInTimerOf(caller)
      this.wouldHaveExited = true
      // Code runs on after an exit that was held back, often into a second one, so only the first counts.
      const isFirst = this.#endCaller()
      if (isFirst && !isLateWatchdog && code !== 0 && code !== exitCodeOf(this.#signal)) {
        this.failureCode ??= code
        context.fail(new LameduckError('LAMEDUCK_HANDLER_FAILED', `a ${this.#signal} handler exited with code ${code}`))
      }
      return true
    })

    const stopSignals: unknown[] = [this.#signal, constants.signals[this.#signal], 'SIGTERM', 'SIGINT']
    wrapMethod(process, 'kill', (kill, [pid, signal = 'SIGTERM']) => {
      if (pid !== process.pid || !stopSignals.includes(signal)) return kill(pid, signal)
      // A signal that still has a listener would not have ended the process.
      this.wouldHaveExited ||= this.#listeners.othersOf(this.#signal).length === 0
      this.#endCaller()
      return true
    })
  }

  /** Ends the calling handler, or all handlers if the caller is unknown. Returns whether any was still running. */
  #endCaller(): boolean {
    const caller = this.#tracer.current
    const ending = this.#running().filter((handler) => handler === (caller ?? handler))
    for (const handler of ending) handler.ended = true
    return ending.length > 0
  }
}
