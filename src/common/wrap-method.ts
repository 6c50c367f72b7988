type BoundMethod = (...args: unknown[]) => unknown

/**
 * Replaces a method of `target`, which may be an instance or a prototype. On each call, `wrapper` gets the original
 * method (already bound), the arguments, and the call's `this`. Nothing is wrapped if `target` has no such method.
 *
 * Returns a function that undoes the wrap. If other code has wrapped the method since, that code's wrapper stays in
 * place, and this wrapper only passes calls through.
 */
export function wrapMethod<Self = unknown>(
  target: object,
  name: string | symbol,
  wrapper: (original: BoundMethod, args: unknown[], self: Self) => unknown,
): () => void {
  // Nest's application is a proxy that wraps each method that is read through it and drops assignments. So an
  // inherited method is read from the prototype, and the replacement is defined rather than assigned.
  const own = Object.getOwnPropertyDescriptor(target, name)
  const original: unknown = Reflect.get(own ? target : (Object.getPrototypeOf(target) ?? target), name)
  if (typeof original !== 'function') return () => {}
  let undone = false
  const value = function (this: Self, ...args: unknown[]) {
    return undone ? original.apply(this, args) : wrapper(original.bind(this), args, this)
  }
  Object.defineProperty(target, name, { value, configurable: true, writable: true })
  return () => {
    undone = true
    if (Object.getOwnPropertyDescriptor(target, name)?.value !== value) return
    if (own) Object.defineProperty(target, name, own)
    else Reflect.deleteProperty(target, name)
  }
}
