// JavaScript cannot list an object's private fields, and refusing every instance of a class would refuse ordinary
// DTOs. So own properties are inspected, and private fields are looked for in the source of the object's classes.

const PRIVATE_USE = /\.#([\p{ID_Continue}$]+)/gu
/** Static members, methods and accessors are private too, but hold nothing of an instance's. */
const PRIVATE_NON_FIELD = /(?<=\bstatic\s*#)[\p{ID_Continue}$]+|(?<=(?<!\.)#)[\p{ID_Continue}$]+(?=\s*\()/gu
/** For an older runtime, compilers keep each private field in a WeakMap, as people did by hand before. */
const WEAK_MAP_FIELD = [
  /\.get\(this\)/,
  // This pattern matches the helpers of esbuild, Babel and SWC by their names.
  /(?:__private[GS]et|_classPrivateField[GS]et|_class_private_field_[gs]et)\d*(?:\._)?\)?\((?:[\w$]+, ?)?this\b(?![^)]*["'][ma]["'])/,
  // TypeScript's helpers are told the kind of member, which no minifier renames.
  /\(this, ?[\w$]+,[^;{}]*?["']f["']\)/,
]
/** A minified helper is called with the instance and the WeakMap. A helper whose result is called gives a method. */
const MINIFIED_HELPER = /(?<![\w$.])([\w$]{1,3})\(this,([\w$]{1,3})(?=[,)])(?!,[\w$]+\)\.(?:call|bind)\()/g

const verdicts = new WeakMap<object, boolean>()

/**
 * Whether an object holds data that JSON.stringify would leave out. The check calls no getter or method of the object.
 */
export function hasHiddenContent(object: object): boolean {
  return (
    Reflect.ownKeys(object).some((key) => isHiddenData(object, key)) || hasPrivateFields(Object.getPrototypeOf(object))
  )
}

/** Libraries hide methods on objects, and mark them with `true` under a symbol. Neither is data. */
function isHiddenData(object: object, key: string | symbol): boolean {
  if (typeof key === 'string' && Object.prototype.propertyIsEnumerable.call(object, key)) return false
  const { get, value } = Object.getOwnPropertyDescriptor(object, key) ?? {}
  if (get) return true
  return value !== undefined && typeof value !== 'function' && !(typeof key === 'symbol' && value === true)
}

function hasPrivateFields(prototype: object | null): boolean {
  if (prototype === null || prototype === Object.prototype) return false
  let verdict = verdicts.get(prototype)
  if (verdict === undefined) {
    const owner: unknown = Object.getOwnPropertyDescriptor(prototype, 'constructor')?.value
    const source = typeof owner === 'function' ? Function.prototype.toString.call(owner) : ''
    verdict =
      usesPrivateField(source) ||
      WEAK_MAP_FIELD.some((pattern) => pattern.test(source)) ||
      usesMinifiedWeakMap(source) ||
      hasPrivateFields(Object.getPrototypeOf(prototype))
    verdicts.set(prototype, verdict)
  }
  return verdict
}

/** The receiver does not matter: a static method, or an alias of `this`, reaches the same field. */
function usesPrivateField(source: string): boolean {
  const others = new Set<unknown>(source.match(PRIVATE_NON_FIELD))
  return [...source.matchAll(PRIVATE_USE)].some(([, name]) => !others.has(name))
}

/**
 * Looks for two helpers that get the same WeakMap: one adds the field, and the other reads or writes it. A parameter of
 * the constructor is not such a map.
 */
function usesMinifiedWeakMap(source: string): boolean {
  const parameters: unknown[] = /\bconstructor\(([^)]*)/.exec(source)?.[1]?.split(/[^\w$]+/) ?? []
  const calls = [...source.matchAll(MINIFIED_HELPER)].filter(([, , map]) => !parameters.includes(map))
  return calls.some(([, helper, map]) => calls.some(([, other, same]) => same === map && other !== helper))
}
