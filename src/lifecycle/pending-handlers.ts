// The one wait for abandoned handlers, which HTTP, gRPC and WebSocket servers share.
//
// A handler may run on after its client has left, and may still use the database. The stop must wait for such a
// handler, although no open request stands for it. A handler is over when one of these happens:
// - The server sees it answer, and calls `end()`.
// - Its promise settles, if it was added with `addPromise`.
// - Its response is garbage collected. Many handlers return without an answer once their client is gone, and no event
//   announces that. But no code can reach the response any more, so the stop asks the garbage collector.

import { inspect } from 'node:util'
import { collectGarbageSoon } from './collect-garbage.js'
import type { ComponentContext } from './component.js'

/** Reading the state of promises may take this share of the time, since clients are served meanwhile. */
const MAX_TIME_SHARE = 0.05

/** A server reports through this handle what becomes of one handler. */
export interface PendingHandler {
  /** Records that the handler has answered, or that its promise has settled. */
  end(): void
  /** Records that the client has left, and says so in the handler's label. */
  clientLeft(): void
}

interface PendingHandlerEntry {
  label: string
  readonly outputs: WeakRef<object>[]
  readonly onEnd: (() => void) | undefined
}

/** Counts handlers as work in flight until they end. It keeps no response and no promise in memory. */
export class PendingHandlers {
  readonly #context: ComponentContext
  readonly #entries = new Set<PendingHandlerEntry>()
  /** Holds the time at which each handler's client left, oldest first. */
  readonly #leftAt = new Map<PendingHandlerEntry, number>()
  readonly #collected = new FinalizationRegistry<PendingHandlerEntry>((entry) => {
    if (entry.outputs.every((output) => !output.deref())) this.#end(entry)
  })
  readonly #promises = new Map<PendingHandler, WeakRef<Promise<unknown>>>()
  #nextPromiseCheckAt = 0
  #isCut = false

  constructor(context: ComponentContext) {
    this.#context = context
    context.on('phase', ({ phase }) => phase === 'announce' && this.#forgetOld())
  }

  /** Adds a handler. `outputs` are the objects through which it could end: its response, callback or promise. */
  add(label: string, outputs: readonly object[], onEnd?: () => void): PendingHandler {
    const entry = { label, outputs: outputs.map((output) => new WeakRef(output)), onEnd }
    if (!this.#isCut) this.#entries.add(entry)
    for (const output of outputs) this.#collected.register(output, entry)
    return this.#handleOf(entry)
  }

  /**
   * Adds a handler that is known only by its promise. A callback on the promise would either swallow an unhandled
   * rejection, or raise one that the app has handled. So the promise gets no callback, and its state is polled.
   */
  addPromise(label: string, promise: Promise<unknown>, onEnd?: () => void): PendingHandler {
    const handler = this.add(label, [promise], () => {
      this.#promises.delete(handler)
      onEnd?.()
    })
    this.#promises.set(handler, new WeakRef(promise))
    return handler
  }

  /** Ends the handlers whose promises have settled. It does nothing if it has only just run. */
  endSettled(): void {
    if (this.#promises.size === 0) return
    const began = performance.now()
    if (began < this.#nextPromiseCheckAt) return
    for (const [handler, promise] of this.#promises) if (!isPending(promise.deref())) handler.end()
    this.#nextPromiseCheckAt = began + (performance.now() - began) / MAX_TIME_SHARE
  }

  *inFlight(): Iterable<string> {
    this.endSettled()
    if (!this.#context.stopping.aborted) this.#forgetOld()
    else if (this.#entries.size > 0) collectGarbageSoon()
    for (const { label } of this.#entries) yield label
  }

  /**
   * Ends every handler, and accepts no more. Cutting the open requests abandons their handlers too, and the report has
   * already named those requests.
   */
  cut(): void {
    this.#isCut = true
    for (const entry of this.#entries) this.#end(entry)
  }

  /** This method is separate from `add`, so that the handle's closures cannot keep the outputs in memory. */
  #handleOf(entry: PendingHandlerEntry): PendingHandler {
    return {
      end: () => this.#end(entry),
      clientLeft: () => {
        if (!this.#entries.has(entry) || this.#leftAt.has(entry)) return
        if (!this.#context.stopping.aborted) this.#forgetOld()
        entry.label += ' (client left)'
        this.#leftAt.set(entry, performance.now())
      },
    }
  }

  #end(entry: PendingHandlerEntry): void {
    this.#leftAt.delete(entry)
    if (this.#entries.delete(entry)) entry.onEnd?.()
  }

  /**
   * Drops each handler whose client left more than a grace period before the signal. Such a handler has hung or leaked,
   * and the stop is not to blame for it.
   */
  #forgetOld(): void {
    const oldest = performance.now() - this.#context.budget.gracePeriod
    for (const [entry, leftAt] of this.#leftAt) {
      if (leftAt > oldest) return
      this.#end(entry)
    }
  }
}

/** Whether `value` is a promise that has not settled. Only `inspect` shows that without adding a callback. */
export function isPending(value: unknown): value is Promise<unknown> {
  if (!(value instanceof Promise)) return false
  const text = inspect(value, { depth: 0, colors: false, customInspect: false, maxStringLength: 0 })
  return /^[^{]*\{\s*<pending>/.test(text)
}
