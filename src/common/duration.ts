import { inspect } from 'node:util'
import { invalidOption } from './errors.js'

/** Milliseconds as a number, or text with a unit: `'500ms'`, `'30s'`, `'1m30s'`. */
export type Duration = number | string

const UNIT_MS = { ms: 1, s: 1000, m: 60_000, h: 3_600_000, d: 86_400_000 }
const AMOUNT_AND_UNIT = /(\d+(?:\.\d+)?) ?(ms|s|m|h|d) ?/g

/** The longest delay of a timer. Node fires a timer with a longer delay at once. */
export const MAX_TIMER_MS = 2 ** 31 - 1

/** Returns milliseconds. `name` is the option, flag or variable to blame in an error. */
export function parseDuration(value: Duration, name: string): number {
  const refuse = (problem: string) => invalidOption(`${name} is ${inspect(value)}, which ${problem}`)
  const text = String(value).trim()
  if (text.startsWith('-')) throw refuse('is negative. Give a duration of zero or more, such as 30s.')
  if (typeof value === 'number' && Number.isFinite(value)) return value
  if (/^\d+(\.\d+)?$/.test(text)) {
    throw refuse(`has no unit. Write ${text}s for seconds or ${text}ms for milliseconds.`)
  }
  if (text === '' || text.replace(AMOUNT_AND_UNIT, '') !== '') {
    throw refuse('is not a duration. Write a number with a unit (ms, s, m, h or d), such as 30s or 1m30s.')
  }
  let total = 0
  for (const [, amount, unit] of text.matchAll(AMOUNT_AND_UNIT))
    total += Number(amount) * UNIT_MS[unit as keyof typeof UNIT_MS]
  return total
}

/** Formats milliseconds for people to read, as in `250ms`, `1.6s` or `90s`. `parseDuration` reads the text back. */
export function formatDuration(ms: number): string {
  return Math.abs(ms) < 999.5 ? `${Math.round(ms)}ms` : `${Number((ms / 1000).toFixed(2))}s`
}

/** Like `parseDuration`, for a limit that `Infinity` turns off. */
export function parseDurationOrInfinity(value: Duration, name: string): number {
  return value === Number.POSITIVE_INFINITY ? value : parseDuration(value, name)
}
