import { createHash, randomUUID } from 'node:crypto'
import { LameduckError, messageOf } from '../common/errors.js'
import { hasHiddenContent } from './hidden-content.js'

const MAX_PAYLOAD_BYTES = 1024 * 1024
const MAX_NAME_CHARS = 255
/** PostgreSQL cannot store NUL, and half a surrogate pair would be stored as another character. */
const UNSTORABLE = /\0|\p{Surrogate}/u

/** The type that a value has after a round trip through JSON. For example, a `Date` becomes a string. */
export type Stored<Value> = Value extends { toJSON(): infer Json }
  ? Json
  : Value extends object
    ? { [Key in keyof Value]: Stored<Value[Key]> }
    : Value

/** Checks that a scope, key, id, topic or name can be stored, and returns it. */
export function requireName(what: string, value: unknown): string {
  if (typeof value === 'string' && value !== '' && value.length <= MAX_NAME_CHARS && !UNSTORABLE.test(value))
    return value
  const got = typeof value === 'string' ? `${value.length} characters` : value === null ? 'null' : typeof value
  throw new LameduckError(
    'LAMEDUCK_INVALID_NAME',
    `The ${what} must be a string of 1 to ${MAX_NAME_CHARS} characters, with no NUL or broken Unicode. Got ${got}.`,
  )
}

/**
 * Returns the JSON to store for a value, or null for `undefined`. Throws if the value is too large, or if JSON would
 * lose part of it.
 */
export function encode(what: string, value: unknown): string | null {
  const text = stringify(what, value, (member) => member)
  if (text === undefined || text.length * 3 <= MAX_PAYLOAD_BYTES || Buffer.byteLength(text) <= MAX_PAYLOAD_BYTES) {
    return text ?? null
  }
  throw new LameduckError(
    'LAMEDUCK_PAYLOAD_TOO_LARGE',
    `The ${what} is ${Buffer.byteLength(text)} bytes of JSON, and the limit is 1 MiB. Store it elsewhere and pass a reference.`,
  )
}

export function decode<Value>(text: unknown): Value {
  return (text === null ? undefined : JSON.parse(text as string)) as Value
}

/** Returns a hash that is equal for requests that differ only in the order of their properties. */
export function fingerprintOf(request: unknown): string {
  const sorted = (member: unknown) => {
    if (typeof member !== 'object' || member === null || Array.isArray(member)) return member
    return Object.fromEntries(Object.entries(member).sort(([a], [b]) => (a < b ? -1 : 1)))
  }
  const content = stringify('request', request, sorted, hashable) ?? ''
  return createHash('sha256').update(content).digest('base64url')
}

/** A raw body, or a number such as 1e999 in a client's JSON, cannot be stored but can be compared. */
function hashable(original: unknown): string | undefined {
  if (typeof original === 'number') return Number.isFinite(original) ? undefined : `\0${original}`
  const bytes = original instanceof ArrayBuffer ? new Uint8Array(original) : original
  return bytes instanceof Uint8Array ? `\0${createHash('sha256').update(bytes).digest('hex')}` : undefined
}

/** A version 7 UUID: it starts with the time, so that new rows land together in an index. */
export function newId(): string {
  const time = Date.now().toString(16).padStart(12, '0')
  return `${time.slice(0, 8)}-${time.slice(8)}-7${randomUUID().slice(15)}`
}

/** Returns an error's message, cut to length and without the characters that cannot be stored. */
export function storableMessage(error: unknown): string {
  return messageOf(error).slice(0, 2000).replace(new RegExp(UNSTORABLE, 'gu'), '\uFFFD')
}

/** Like JSON.stringify, but throws for a value that JSON.stringify would silently drop or change. */
function stringify(
  what: string,
  value: unknown,
  arrange: (member: unknown) => unknown,
  standIn?: (original: unknown) => string | undefined,
): string | undefined {
  function check(this: Record<string, unknown>, key: string, member: unknown): unknown {
    const replacement = standIn?.(this[key])
    if (replacement !== undefined) return replacement
    const problem = whyNotJson(this[key], member, Array.isArray(this))
    if (problem) throw new TypeError(key === '' ? `it is ${problem}` : `"${key}" is ${problem}`)
    return arrange(member)
  }
  try {
    return JSON.stringify(value, check)
  } catch (cause) {
    const message = `JSON cannot hold the ${what}: ${messageOf(cause)}. Convert it to plain data.`
    throw new LameduckError('LAMEDUCK_NOT_JSON', message, { cause })
  }
}

/**
 * Describes a value that JSON cannot hold, and returns undefined for any other. `member` is `original` after its own
 * `toJSON`.
 */
function whyNotJson(original: unknown, member: unknown, inArray: boolean): string | undefined {
  switch (typeof member) {
    case 'number':
      return Number.isFinite(member) ? undefined : String(member)
    case 'undefined':
      return inArray ? 'undefined' : undefined
    case 'bigint':
    case 'function':
    case 'symbol':
      return `a ${typeof member}`
    case 'object': {
      if (member === null) return original instanceof Date ? 'an invalid Date' : undefined
      if (ArrayBuffer.isView(original)) return 'binary data'
      const kind = Object.prototype.toString.call(member).slice(8, -1)
      if (kind !== 'Object') return kind === 'Array' ? undefined : `of type ${kind}`
      return hasHiddenContent(member) ? 'an object with private or hidden fields and no toJSON' : undefined
    }
    default:
      return undefined
  }
}
