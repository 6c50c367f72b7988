/**
 * Returns the methods of an object and of its classes by name, the object's own first. No getter is run. Constructors,
 * overridden methods and the methods of `Object.prototype` are left out.
 */
export function methodsOf(target: object | null): Map<string, object> {
  const properties = new Map<string, unknown>()
  // An object from another realm has another `Object.prototype`, so that prototype is known by one of its methods.
  for (let owner = target; owner && !Object.hasOwn(owner, 'isPrototypeOf'); owner = Object.getPrototypeOf(owner)) {
    for (const [name, { value }] of Object.entries(Object.getOwnPropertyDescriptors(owner))) {
      if (!properties.has(name)) properties.set(name, value)
    }
  }
  const methods = new Map<string, object>()
  for (const [name, value] of properties)
    if (typeof value === 'function' && name !== 'constructor') methods.set(name, value)
  return methods
}
