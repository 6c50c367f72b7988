import { createHook, executionAsyncId } from 'node:async_hooks'

/** Matches Node's names for the asynchronous operations that end by themselves, unlike a socket or an interval. */
const FINITE_OPERATION =
  /^(PROMISE|FSREQ\w+|HTTPCLIENTREQUEST|(TCP|PIPE)CONNECTWRAP|GETADDRINFOREQWRAP|WRITEWRAP|PROCESSWRAP)$/

/** One of the app's signal handlers, with the operations and timers that it has started and that are not over. */
export class TracedHandler {
  /** The state of the promise that the handler returned. */
  promise: 'none' | 'pending' | 'settled' = 'none'
  /** The handler has called `process.exit()`, sent the process a signal, or left the rest to `life.shutdown()`. */
  ended = false
  readonly operations = new Set<number>()
  readonly timers = new Map<number, NodeJS.Timeout>()

  get hasTimers(): boolean {
    return [...this.timers.values()].some((timer) => timer.hasRef())
  }
}

/**
 * Traces each callback to the handler that caused it. Tracing slows every promise, so it is on only while handlers run.
 */
export class HandlerTracer {
  readonly #owners = new Map<number, TracedHandler>()
  #running: TracedHandler | undefined
  readonly #hook = createHook({
    init: (id, type, _trigger, resource) => {
      const handler = this.current
      if (!handler) return
      this.#owners.set(id, handler)
      if (type === 'Timeout') handler.timers.set(id, resource as NodeJS.Timeout)
      else if (FINITE_OPERATION.test(type)) handler.operations.add(id)
    },
    promiseResolve: (id) => this.#owners.get(id)?.operations.delete(id),
    destroy: (id) => {
      const handler = this.#owners.get(id)
      handler?.operations.delete(id)
      handler?.timers.delete(id)
      this.#owners.delete(id)
    },
  })

  /** The handler that caused the code that is running now, if any handler did. */
  get current(): TracedHandler | undefined {
    return this.#running ?? this.#owners.get(executionAsyncId())
  }

  /**
   * Calls a handler in a turn of its own. All that runs in that turn counts as the handler's, because a listener may
   * do no more than wake other code, as in `await once(process, 'SIGTERM')`.
   */
  call(handler: TracedHandler, call: () => void): Promise<void> {
    this.#hook.enable()
    setImmediate(() => {
      this.#running = handler
      call()
    })
    return new Promise((resolve) => {
      setImmediate(() => {
        this.#running = undefined
        resolve()
      })
    })
  }

  /** Whether the running code is the callback of one of this handler's timers. */
  isInTimerOf(handler: TracedHandler): boolean {
    return handler.timers.has(executionAsyncId())
  }

  disable(): void {
    this.#hook.disable()
  }
}
