import { formatDuration } from '../../common/duration.js'
import type { Timeline } from '../timeline.js'

/** The default of SQS, and of BullMQ's lock. */
const COMMON_VISIBILITY_TIMEOUT_MS = 30_000

/** A message that the last stop or kill interrupted comes back last, so the watch counts from there. */
export function effectsWatchedFor({ effects, replicas, deploy, load }: Timeline): number | undefined {
  if (!effects) return undefined
  const ends = replicas.map(({ at }) => at.crashed ?? (at.signalled === undefined ? 0 : (at.exited ?? 0)))
  return Math.max(0, effects.watchedUntil - Math.max(load.began, deploy?.ended ?? 0, ...ends))
}

/** A clause on what a short watch leaves open, or undefined if the watch was long enough. */
export function describeShortWatch(watchedFor: number | undefined): string | undefined {
  if (watchedFor === undefined || watchedFor >= COMMON_VISIBILITY_TIMEOUT_MS) return undefined
  const timeout = formatDuration(COMMON_VISIBILITY_TIMEOUT_MS)
  return `effects were watched for only ${formatDuration(watchedFor)}, less than a common visibility timeout of ${timeout}`
}
