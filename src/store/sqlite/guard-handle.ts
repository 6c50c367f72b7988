const TAKES_RECEIVER: unknown[] = [Function.prototype.bind, Function.prototype.call, Function.prototype.apply]

/**
 * Returns a proxy for a SQLite handle, on which every call first runs `check`. The same goes for the objects that the
 * handle returns and that can run SQL later: statements, iterators and transaction functions.
 */
export function guardHandle<Handle extends object>(handle: Handle, check: () => void): Handle {
  const proxies = new WeakMap<object, object>()
  const originals = new WeakMap<object, object>()
  // Native methods refuse a proxy as their receiver.
  const originalOf = (value: unknown) => originals.get(value as object) ?? value

  const trapsOf = (original: object): ProxyHandler<object> => ({
    get(_, name) {
      const value = Reflect.get(original, name)
      return name === 'constructor' || !canRunSql(value) || isFrozenOnFunction(original, name) ? value : proxyFor(value)
    },
    set: (_, name, value) => Reflect.set(original, name, value),
    apply(target, receiver, args) {
      check()
      // Other arguments stay proxies, because a transaction function passes them on to the user's code.
      const given = TAKES_RECEIVER.includes(target) ? [originalOf(args[0]), ...args.slice(1)] : args
      const result = Reflect.apply(target as () => unknown, originalOf(receiver), given)
      return canRunSql(result) ? proxyFor(result) : result
    },
  })

  function proxyFor(original: object): object {
    let proxy = proxies.get(original)
    if (!proxy) {
      // A proxy must give its target's frozen properties as they are, and a statement's `database` is one.
      proxy = new Proxy(
        typeof original === 'function' ? original : (Object.create(original) as object),
        trapsOf(original),
      )
      proxies.set(original, proxy)
      originals.set(proxy, original)
    }
    return proxy
  }
  return proxyFor(handle) as Handle
}

function canRunSql(value: unknown): value is object {
  if (typeof value !== 'object' || value === null) return typeof value === 'function'
  const { prepare, run, next } = value as Record<string, unknown>
  return typeof prepare === 'function' || typeof run === 'function' || typeof next === 'function'
}

function isFrozenOnFunction(owner: object, name: string | symbol): boolean {
  const own = typeof owner === 'function' ? Reflect.getOwnPropertyDescriptor(owner, name) : undefined
  return own?.configurable === false && own.writable === false
}
