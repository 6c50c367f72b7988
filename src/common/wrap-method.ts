type Method = (...args: unknown[]) => unknown

/** Does nothing if there is no such method. It defines rather than assigns, because Nest's proxy drops assignments. */
export function wrapMethod(
  target: object,
  name: string,
  wrapper: (original: Method, args: unknown[]) => unknown,
): void {
  const original: unknown = Reflect.get(Object.hasOwn(target, name) ? target : Object.getPrototypeOf(target), name)
  if (typeof original !== 'function') return
  const value = function (this: unknown, ...args: unknown[]) {
    return wrapper(original.bind(this), args)
  }
  Object.defineProperty(target, name, { value, configurable: true, writable: true })
}
