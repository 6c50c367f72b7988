import { isPromise } from 'node:util/types'
import type { PendingHandler, PendingHandlers } from '../../lifecycle/pending-handlers.js'
import { hasMethod } from './internals.js'

interface RxSubscriber {
  add(teardown: () => void): void
}

/** The methods that are used of an RxJS observable. Nest treats any value that has them as an observable. */
interface RxObservable {
  subscribe(subscriber: RxSubscriber): unknown
  lift(operator: { call(subscriber: RxSubscriber, source: RxObservable): unknown }): RxObservable
}

export interface RunningCall {
  readonly label: string
  /** Set once the call's client has left. */
  abandoned?: PendingHandler
}

const isObservable = (value: unknown): value is RxObservable =>
  hasMethod(value, 'lift') && hasMethod(value, 'subscribe')

/** The running calls of the app's own handlers. */
export class RunningCalls {
  readonly running = new Set<RunningCall>()

  /**
   * Calls `handler`, and counts the call as running until its promise has settled and the observable that it returns
   * has ended. The caller must use the returned value in place of the handler's own. `ended` gets the handler's result,
   * unless the call has been cut or abandoned.
   */
  follow(label: string, handler: (call: RunningCall) => unknown, ended?: (result: unknown) => void): unknown {
    const call: RunningCall = { label }
    let result: unknown
    // The handler's synchronous part, its promise and each subscription each hold the call open.
    let holds = 1
    // Nest subscribes to a result, and sends a reply, in the ticks after the handler returns. The call counts as
    // running until those ticks have passed.
    const release = () => {
      setImmediate(() => {
        if (--holds > 0) return
        call.abandoned?.end()
        if (this.running.delete(call)) ended?.(result)
      })
    }
    const watch = (value: unknown) => {
      result = value
      if (!isObservable(value)) return value
      return value.lift({
        call(subscriber, source) {
          holds++
          subscriber.add(release)
          return source.subscribe(subscriber)
        },
      })
    }

    this.running.add(call)
    try {
      const value = handler(call)
      if (!isPromise(value)) return watch(value)
      holds++
      return value.then(watch).finally(release)
    } finally {
      release()
    }
  }

  /** Hands a call whose client has left to `pending`, which waits only while some code can still end the call. */
  abandon(call: RunningCall, pending: PendingHandlers): void {
    if (!this.running.delete(call)) return
    call.abandoned = pending.add(call.label, [call])
    call.abandoned.clientLeft()
  }

  *labels(): Iterable<string> {
    for (const { label } of this.running) yield label
  }

  /** Forgets every running call. The report has named the calls as cut, and they run on until the exit. */
  cut(): void {
    this.running.clear()
  }
}
