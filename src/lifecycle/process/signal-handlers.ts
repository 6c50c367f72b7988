import { constants } from 'node:os'
import { setImmediate as nextTurn } from 'node:timers/promises'
import { formatDuration } from '../../common/duration.js'
import { LameduckError } from '../../common/errors.js'
import type { ComponentContext } from '../component.js'
import type { ProcessExit } from './exit.js'
import { Handler, HandlerTracer } from './handler-tracer.js'
import { exitCodeOf, type Signal, type SignalListeners } from './signals.js'

const POLL_MS = 2
/** Only the last wait gives a verdict, so each ends this long before its step would time out. */
const VERDICT_MARGIN_MS = 50

/**
 * Runs the app's own handlers of the stop signal as clean-up. Whatever would have ended the process ends only the
 * handler that did it.
 */
export class SignalHandlers {
  /** The first exit code of a handler that was not success. */
  failureCode: number | undefined
  /** Without the lifecycle the process would be gone by now, so nothing would have waited for an empty event loop. */
  wouldHaveExited = false
  readonly #signal: Signal
  readonly #listeners: SignalListeners
  readonly #exit: ProcessExit
  readonly #tracer = new HandlerTracer()
  readonly #handlers: Handler[] = []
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
    // Clean-up that something other than the signal began is waited for as a handler that gives no sign.
    const calls = listeners.length > 0 ? listeners : [() => {}]
    this.#calling = Promise.all(calls.map((call) => this.#callOne(call, context)))
    return this.#calling
  }

  /** The first close step: waits for the handlers for as long as they show that they are at work. */
  async run(context: ComponentContext): Promise<void> {
    await this.call(context)
    // This lets the callbacks of server.close() run.
    await nextTurn()
    // A promise that a handler did not return may never settle, so it must not use up the time of the other steps.
    const reservedMs = context.timeLeft() / 2
    const isAtWork = ({ promise, operations }: Handler) =>
      promise === 'pending'
        ? context.timeLeft() > VERDICT_MARGIN_MS
        : operations.size > 0 && context.timeLeft() > reservedMs
    await this.#waitWhile(() => this.#running().some(isAtWork))
  }

  /**
   * The last close step: gives handlers that showed no end what Node would have given, an event loop to run empty.
   * With `trustsPromises`, a promise that has settled shows the end of its handler, though Node would have waited on.
   */
  async awaitRest({ timeLeft, log }: ComponentContext, trustsPromises: boolean): Promise<void> {
    const mayGoOn = ({ promise, operations, hasTimers }: Handler) => {
      if (promise === 'pending' || operations.size > 0 || hasTimers) return true
      return !this.wouldHaveExited && (promise === 'none' || !trustsPromises)
    }
    const unfinished = () => this.#running().filter(mayGoOn)
    await this.#waitWhile(() => unfinished().length > 0 && timeLeft() > VERDICT_MARGIN_MS)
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

  /** A handler that waits for `life.shutdown()` must not be waited for in turn. */
  releaseCaller(): void {
    const handler = this.#tracer.current
    if (handler) handler.ended = true
  }

  #running(): Handler[] {
    return this.#handlers.filter(({ ended }) => !ended)
  }

  #callOne(call: () => unknown, context: ComponentContext): Promise<void> {
    const handler = new Handler()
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

  /** Its timer does not keep the process alive, since an event loop that runs empty ends every handler. */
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

    const { kill } = process
    const ownSignal: unknown[] = [this.#signal, constants.signals[this.#signal], 'SIGTERM', 'SIGINT']
    process.kill = (pid, signal = 'SIGTERM') => {
      if (pid !== process.pid || !ownSignal.includes(signal)) return kill.call(process, pid, signal)
      // A signal that still has a listener would not have ended the process.
      this.wouldHaveExited ||= this.#listeners.othersOf(this.#signal).length === 0
      this.#endCaller()
      return true
    }
  }

  /** Returns whether that ended any handler. A call that cannot be traced to one handler ends them all. */
  #endCaller(): boolean {
    const caller = this.#tracer.current
    const ending = this.#running().filter((handler) => handler === (caller ?? handler))
    for (const handler of ending) handler.ended = true
    return ending.length > 0
  }
}
