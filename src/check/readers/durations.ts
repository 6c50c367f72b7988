import { type Fact, unknown } from '../fact.js'

// Each program has its own grammar for durations, and text that the program refuses must not be read as a time. Only
// the units are shared.
const DAY_MS = 86_400_000
const UNIT_MS: Record<string, number> = { ns: 1e-6, us: 1e-3, ms: 1, s: 1000, m: 60_000, h: 3_600_000, d: DAY_MS }

const SYSTEMD_UNIT_MS: [RegExp, number | undefined][] = [
  [/^(us|usec|[µμ]s)$/, UNIT_MS.us],
  [/^(ms|msec)$/, UNIT_MS.ms],
  [/^(s|sec|seconds?)?$/, UNIT_MS.s],
  [/^(m|min|minutes?)$/, UNIT_MS.m],
  [/^(h|hr|hours?)$/, UNIT_MS.h],
  [/^(d|days?)$/, DAY_MS],
  [/^(w|weeks?)$/, 7 * DAY_MS],
  [/^(M|months?)$/, (365.25 / 12) * DAY_MS],
  [/^(y|years?)$/, 365.25 * DAY_MS],
]
const ISO_8601 = /^p(?=.*\d)(\d+d)?(?:t((?:\d+h)?(?:\d+m)?(?:\d+(?:\.\d+)?s)?))?$/

/** Parses a duration such as `1m30s`, as Compose, Istio and other Go programs do. Only 0 needs no unit. */
export function goDuration(text: Fact<string>): Fact<number> {
  if (text.how === 'unknown') return text
  const value =
    text.value === '0' ? 0 : /\s/.test(text.value) ? undefined : sumOfParts(text.value, (unit) => UNIT_MS[unit])
  return value === undefined ? unknown('not a duration with a unit, such as 30s', text.at) : { ...text, value }
}

/** Parses one operand of `sleep`. A bare number is seconds. */
export function parseSleepDuration(text: string): number | undefined {
  if (/^inf(inity)?$/i.test(text)) return Number.POSITIVE_INFINITY
  return /^[\d.]+[smhd]?$/.test(text) ? sumOfParts(text, (unit) => UNIT_MS[unit || 's']) : undefined
}

/** Parses a systemd time span, such as `1min 30s`. A bare number is seconds. */
export function parseSystemdDuration(text: string): number | undefined {
  if (text === 'infinity') return Number.POSITIVE_INFINITY
  return sumOfParts(text, (unit) => SYSTEMD_UNIT_MS.find(([name]) => name.test(unit))?.[1])
}

/** Parses one whole number with one unit, or ISO 8601 such as `PT30S`. A bare number is milliseconds. */
export function parseSpringDuration(written: string): number | undefined {
  const text = written.toLowerCase()
  const [, sign, simple] = /^([+-]?)(\d+[a-z]{0,2})$/.exec(text) ?? []
  const time = sumOfParts(simple ?? ISO_8601.exec(text)?.slice(1).join('') ?? '', (unit) => UNIT_MS[unit || 'ms'])
  return time && sign === '-' ? -time : time
}

/**
 * Adds up the parts, in milliseconds. Returns undefined unless the text is only numbers with units that `scaleOf`
 * knows.
 */
function sumOfParts(text: string, scaleOf: (unit: string) => number | undefined): number | undefined {
  let total = 0
  const rest = text.replace(/([\d.]+) *([a-zµμ]*) */giy, (_, amount: string, unit: string) => {
    total += Number(amount) * (scaleOf(unit) ?? Number.NaN)
    return ''
  })
  return text === '' || rest !== '' || Number.isNaN(total) ? undefined : total
}
