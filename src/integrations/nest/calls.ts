import { isPromise } from 'node:util/types'
import { hasMethod } from './internals.js'

interface RxSubscriber {
  add(teardown: () => void): void
}

/** What Nest takes for an RxJS observable. */
interface RxObservable {
  subscribe(subscriber: RxSubscriber): unknown
  lift(operator: { call(subscriber: RxSubscriber, source: RxObservable): unknown }): RxObservable
}

export interface RunningCall {
  readonly label: string
}

const isObservable = (value: unknown): value is RxObservable =>
  hasMethod(value, 'lift') && hasMethod(value, 'subscribe')

/** The calls of the app's own handlers that are under way. */
export class RunningCalls {
  readonly running = new Set<RunningCall>()

  /**
   * Calls `handler`, and follows it to the end of its promise and of the observable that it gives. The caller must use
   * the returned value in place of the handler's. `ended` gets what the handler gave.
   */
  follow(label: string, handler: (call: RunningCall) => unknown, ended?: (result: unknown) => void): unknown {
    const call = { label }
    let result: unknown
    let holds = 1
    // Nest subscribes to a result, and sends a reply, in the ticks that follow. The call lasts until those have run.
    const release = () => {
      setImmediate(() => {
        if (--holds === 0 && this.running.delete(call)) ended?.(result)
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

  *labels(): Iterable<string> {
    for (const { label } of this.running) yield label
  }

  /** The calls run on until the exit, but they have been named as cut, and nothing waits for them. */
  cut(): void {
    this.running.clear()
  }
}
