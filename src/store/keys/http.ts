import { LameduckError } from '../../common/errors.js'

type HeaderValue = string | readonly string[] | null | undefined

/** A response in the format of RFC 9457. */
export interface Problem {
  status: 400 | 409 | 422
  headers: Record<string, string>
  body: { type: 'about:blank'; title: string; status: number; detail: string }
}

const MAX_KEY_CHARS = 255
/** The IETF draft defines the header's value as a structured-field string, which is quoted. */
const QUOTED = /^"((?:[\x20\x21\x23-\x5b\x5d-\x7e]|\\["\\])*)"$/
/** An unquoted key may hold no comma, because a repeated header arrives joined by commas. */
const BARE = /^[\x21\x23-\x2b\x2d-\x7e]+$/

const PROBLEMS: Record<string, [Problem['status'], string]> = {
  LAMEDUCK_KEY_INVALID: [400, 'Bad Request'],
  LAMEDUCK_KEY_IN_USE: [409, 'Conflict'],
  LAMEDUCK_KEY_REUSED: [422, 'Unprocessable Content'],
}

/**
 * Reads the `Idempotency-Key` header, quoted or bare, from Node's `request.headers`, a fetch `Headers`, or the header's
 * own value. Throws an error that `problemOf` maps to 400 if the header is missing or malformed.
 */
export function idempotencyKey(headers: HeaderValue | Pick<Headers, 'get'> | Record<string, HeaderValue>): string {
  const text = String(headerValue(headers) ?? '').trim()
  const key = BARE.test(text) ? text : QUOTED.exec(text)?.[1]?.replace(/\\(.)/g, '$1')
  if (key && key.length <= MAX_KEY_CHARS) return key
  throw new LameduckError(
    'LAMEDUCK_KEY_INVALID',
    `Send one Idempotency-Key header of 1 to ${MAX_KEY_CHARS} printable ASCII characters, such as a UUID.`,
  )
}

function headerValue(headers: unknown): unknown {
  if (typeof headers !== 'object' || headers === null || Array.isArray(headers)) return headers
  const { get, 'idempotency-key': value } = headers as Record<string, unknown>
  return typeof get === 'function' ? get.call(headers, 'idempotency-key') : value
}

/**
 * Returns the HTTP response for an error of `idempotencyKey` or `store.idempotent` that the client caused. Returns
 * undefined for any other error.
 */
export function problemOf(error: unknown): Problem | undefined {
  const problem = error instanceof LameduckError ? PROBLEMS[error.code] : undefined
  if (!problem) return undefined
  const [status, title] = problem
  return {
    status,
    headers: { 'content-type': 'application/problem+json', ...(status === 409 && { 'retry-after': '1' }) },
    body: { type: 'about:blank', title, status, detail: (error as Error).message },
  }
}
