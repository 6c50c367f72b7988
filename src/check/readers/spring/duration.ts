const UNITS: Record<string, number> = {
  ns: 1e-6,
  us: 1e-3,
  '': 1,
  ms: 1,
  s: 1000,
  m: 60_000,
  h: 3_600_000,
  d: 86_400_000,
}
const SIMPLE = /^([+-]?\d+)([a-z]{0,2})$/
const ISO_8601 = /^p(?=.*\d)(?:(\d+)d)?(?:t(?:(\d+)h)?(?:(\d+)m)?(?:(\d+(?:\.\d+)?)s)?)?$/

/** Milliseconds, as Spring Boot reads `30s`, `PT30S` or `30000`. Undefined if it would refuse the text. */
export function parseSpringDuration(text: string): number | undefined {
  const [, amount, unit = ''] = SIMPLE.exec(text.toLowerCase()) ?? []
  const scale = UNITS[unit]
  if (amount && scale) return Number(amount) * scale
  const iso = ISO_8601.exec(text.toLowerCase())
  if (!iso) return undefined
  const [, days = 0, hours = 0, minutes = 0, seconds = 0] = iso
  return (((Number(days) * 24 + Number(hours)) * 60 + Number(minutes)) * 60 + Number(seconds)) * 1000
}
