import { createHook, executionAsyncId } from 'node:async_hooks'

/** Node's names for the asynchronous operations that end by themselves, unlike a socket or an interval. */
const OPERATION =
  /^(PROMISE|FSREQ\w+|HTTPCLIENTREQUEST|(TCP|PIPE)CONNECTWRAP|GETADDRINFOREQWRAP|WRITEWRAP|PROCESSWRAP)$/

/** One of the app's signal handlers, and what it has set in motion that is not over yet. */
export class Handler {
  /** The state of the promise that it returned. */
  promise: 'none' | 'pending' | 'settled' = 'none'
  /** It has called `process.exit()`, sent the process a signal, or left the rest to `life.shutdown()`. */
  ended = false
  readonly operations = new Set<number>()
  readonly timers = new Map<number, NodeJS.Timeout>()

  get hasTimers(): boolean {
    return [...this.timers.values()].some((timer) => timer.hasRef())
  }
}

/** Traces each callback to the handler that caused it. It slows every promise, so it exists only while handlers run. */
export class HandlerTracer {
  readonly #owners = new Map<number, Handler>()
  #called: Handler | undefined
  readonly #hook = createHook({
    init: (id, type, _trigger, resource) => {
      const handler = this.current
      if (!handler) return
      this.#owners.set(id, handler)
      if (type === 'Timeout') handler.timers.set(id, resource as NodeJS.Timeout)
      else if (OPERATION.test(type)) handler.operations.add(id)
    },
    promiseResolve: (id) => this.#owners.get(id)?.operations.delete(id),
    destroy: (id) => {
      const handler = this.#owners.get(id)
      handler?.operations.delete(id)
      handler?.timers.delete(id)
      this.#owners.delete(id)
    },
  })

  get current(): Handler | undefined {
    return this.#called ?? this.#owners.get(executionAsyncId())
  }

  /**
   * Calls a handler in a turn of its own. All that runs in that turn counts as the handler's, because a listener may
   * do no more than wake other code, as in `await once(process, 'SIGTERM')`.
   */
  call(handler: Handler, call: () => void): Promise<void> {
    this.#hook.enable()
    setImmediate(() => {
      this.#called = handler
      call()
    })
    return new Promise((resolve) => {
      setImmediate(() => {
        this.#called = undefined
        resolve()
      })
    })
  }

  /** Whether the running code is the callback of one of this handler's timers. */
  isInTimerOf(handler: Handler): boolean {
    return handler.timers.has(executionAsyncId())
  }

  disable(): void {
    this.#hook.disable()
  }
}
