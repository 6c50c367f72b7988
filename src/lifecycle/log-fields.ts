import { inspect, types } from 'node:util'

/** Node prints an uncaught error to this depth. */
const ERROR_DEPTH = 5
/** These fields of an error are not enumerable or are inherited, so they must be copied by name. */
const ERROR_FIELDS = ['message', 'code', 'stack', 'cause', 'errors', 'error', 'suppressed']

/** Formats any thrown value as Node prints it when nothing catches it. */
export function describeThrown(thrown: unknown): string {
  try {
    return typeof thrown === 'string' ? thrown : inspect(thrown, { depth: ERROR_DEPTH, customInspect: false })
  } catch {
    return JSON.stringify(plainFields({ thrown }).thrown)
  }
}

/** Returns a copy that JSON can hold. A value that JSON cannot hold becomes text, and the other values are kept. */
export function plainFields(fields: object): Record<string, unknown> {
  return copyFields(fields, Object.keys(fields), [fields], Number.POSITIVE_INFINITY)
}

function copyFields(owner: object, keys: PropertyKey[], parents: object[], depth: number): Record<string, unknown> {
  return Object.fromEntries(keys.map((key) => [String(key), copyField(owner, key, parents, depth)]))
}

function copyField(owner: object, key: PropertyKey, parents: object[], depth: number): unknown {
  try {
    return copy(Reflect.get(owner, key), parents, depth)
  } catch (error) {
    return `[unreadable${isError(error) ? `: ${error.message}` : ''}]`
  }
}

/** The depth has a limit only inside an error, whose fields may lead to a socket and from there to most of the heap. */
function copy(value: unknown, parents: object[], depth: number): unknown {
  if (typeof value === 'bigint' || typeof value === 'symbol') return String(value)
  if (typeof value === 'function') return inspect(value, { depth: 0 })
  if (typeof value !== 'object' || value === null) return value
  if (parents.includes(value)) return '[circular]'
  if (depth < 0) return inspect(value, { depth: -1 })
  const path = [...parents, value]
  if (isError(value)) {
    const keys = [...ERROR_FIELDS, ...enumerableKeys(value)]
    return { type: String(value.name), ...copyFields(value, keys, path, Math.min(depth, ERROR_DEPTH) - 1) }
  }
  if (Array.isArray(value)) return value.map((_, index) => copyField(value, index, path, depth - 1))
  if (types.isMap(value) || types.isSet(value) || types.isRegExp(value) || ArrayBuffer.isView(value)) {
    return inspect(value, { depth: Math.min(depth, ERROR_DEPTH) })
  }
  const json: unknown = 'toJSON' in value && typeof value.toJSON === 'function' ? value.toJSON() : value
  return json === value ? copyFields(value, enumerableKeys(value), path, depth - 1) : copy(json, path, depth)
}

function enumerableKeys(value: object): PropertyKey[] {
  return Reflect.ownKeys(value).filter((key) => Object.prototype.propertyIsEnumerable.call(value, key))
}

/** An error from another realm, such as a `vm` context, is no instance of this realm's `Error`. */
function isError(value: unknown): value is Error {
  return value instanceof Error || types.isNativeError(value)
}
