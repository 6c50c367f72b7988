import type { EventEmitter } from 'node:events'

export type Emit = (event: string | symbol, ...args: unknown[]) => boolean

/**
 * Replaces an emitter's `emit`, in order to see each event before all present and future listeners do. `replace` gets
 * the function that passes an event on, and returns the new `emit`.
 *
 * Every request passes through here, so this does not use `wrapMethod`, which binds the original on each call.
 */
export function intercept(emitter: EventEmitter, replace: (emit: Emit) => Emit): void {
  const own = Object.hasOwn(emitter, 'emit') ? emitter.emit : undefined
  // The inherited method is looked up at each call, because tracing libraries may patch the prototype later.
  emitter.emit = replace((...args) => (own ?? Object.getPrototypeOf(emitter).emit).apply(emitter, args))
}
