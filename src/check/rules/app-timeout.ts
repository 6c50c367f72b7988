import { formatDuration } from '../../lifecycle/duration.js'
import { GRACE_PERIOD } from '../readers/node-app.js'
import { PHASE_TIMEOUT } from '../readers/spring/app.js'
import type { App } from '../workload.js'

const SHORTEST_USEFUL = 5000
/** lameduck keeps a margin of its own. Spring closes its beans after the timeout. */
const SPRING_SHARE = 0.8

/** As in `LAMEDUCK_GRACE_PERIOD to 25s`, so that all the app's waits fit in `allowed`. Undefined if no value would do. */
export function timeoutThatFits({ kind, waits, shutdown }: App, allowed: number): string | undefined {
  const room = waits.reduce(
    (left, { time }) => left - (time === shutdown ? 0 : (time.value ?? Number.POSITIVE_INFINITY)),
    allowed,
  )
  if (!shutdown || room < SHORTEST_USEFUL) return undefined
  if (kind === 'lameduck') return `${GRACE_PERIOD} to ${formatDuration(room)}`
  // Spring refuses a fraction.
  return `${PHASE_TIMEOUT} to ${Math.floor((room * SPRING_SHARE) / 1000)}s`
}
