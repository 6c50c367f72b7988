import { formatDuration } from '../../common/duration.js'
import type { DrillTimeline } from '../timeline.js'

/** SQS's visibility timeout and BullMQ's lock both have this default. */
const COMMON_VISIBILITY_TIMEOUT_MS = 30_000

/** Returns how long effects were watched after the last stop or kill, whose messages are the last to be redelivered. */
export function effectsWatchedFor({ effects, replicas, deploy, load }: DrillTimeline): number | undefined {
  if (!effects) return undefined
  const ends = replicas.map(({ at }) => at.crashed ?? (at.signalled === undefined ? 0 : (at.exited ?? 0)))
  return Math.max(0, effects.watchedUntil - Math.max(load.began, deploy?.ended ?? 0, ...ends))
}

/** Returns a clause that says that the watch was too short, or undefined if the watch was long enough. */
export function describeShortWatch(watchedFor: number | undefined): string | undefined {
  if (watchedFor === undefined || watchedFor >= COMMON_VISIBILITY_TIMEOUT_MS) return undefined
  const timeout = formatDuration(COMMON_VISIBILITY_TIMEOUT_MS)
  return `effects were watched for only ${formatDuration(watchedFor)}, less than a common visibility timeout of ${timeout}`
}
