import { formatDuration } from '../../common/duration.js'
import { PROGRAMS } from '../../programs/table.js'
import type { App } from '../workload.js'

const MIN_USEFUL_TIMEOUT_MS = 5000
/** A program that keeps no margin of its own still has to clean up after its timeout. */
const TIMEOUT_SHARE = 0.8

/**
 * Recommends a setting, as in `LAMEDUCK_GRACE_PERIOD to 25s`, with which all the app's waits fit in `allowed`. Returns
 * undefined if no value would fit.
 */
export function timeoutThatFits({ kind, waits, shutdown, timeoutSetting }: App, allowed: number): string | undefined {
  const room = waits.reduce(
    (left, { time }) => left - (time === shutdown ? 0 : (time.value ?? Number.POSITIVE_INFINITY)),
    allowed,
  )
  const { timeout, keepsMargin } = PROGRAMS[kind]
  if (!shutdown || !timeout || room < MIN_USEFUL_TIMEOUT_MS) return undefined
  const setting = timeoutSetting ?? timeout.flags?.[0] ?? timeout.variables?.[0] ?? timeout.key
  if (keepsMargin) return `${setting} to ${formatDuration(room)}`
  // Most programs refuse a fraction.
  const seconds = Math.floor((room * TIMEOUT_SHARE) / 1000)
  if (timeout.unit === 'milliseconds') return `${setting} to ${seconds * 1000}`
  return `${setting} to ${seconds}${timeout.unit === 'duration' ? 's' : ''}`
}
