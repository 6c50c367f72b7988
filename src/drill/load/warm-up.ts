import { setTimeout as sleep } from 'node:timers/promises'
import { findBacklog } from '../diagnosis/backlog.js'
import type { DrillPlan } from '../plan.js'
import type { Load } from './load.js'

const FIRST_CHECK_MS = 500
/** The checks become rarer, since each check reads every request so far. */
const CHECK_BACKOFF = 1.4
/** A false alarm only lowers the rate, so the thresholds are low. A backlog that is seen early also clears sooner. */
const WARM_UP_THRESHOLDS = { minGrowthMs: 300, minSteps: 2, minWaiting: 3 }
/** The share of the measured throughput that the drill then sends. */
const UTILIZATION = 0.5
const MAX_RESTARTS = 3

/**
 * Starts the load, and resolves at the end of the baseline. If no rate was given and a backlog grows, it lets the
 * service catch up and begins again at a lower rate. A service that holds the first rate loses no time.
 */
export async function warmUp(
  load: Load,
  plan: DrillPlan,
  signal: AbortSignal,
  note: (text: string) => void,
): Promise<void> {
  let { rate } = plan
  for (let restarts = 0; ; restarts++) {
    signal.throwIfAborted()
    load.start(rate)
    if (!plan.findsRate || restarts === MAX_RESTARTS) return sleep(plan.warmUp, undefined, { signal })
    const throughput = await watchForBacklog(load, plan, signal)
    if (throughput === undefined) return
    const lower = Math.max(1, Math.floor(Math.min(rate, throughput) * UTILIZATION))
    note(`the service cannot hold ${rate} requests a second, so the baseline begins again at ${lower}`)
    await load.stop()
    rate = lower
  }
}

/** Resolves to the rate that the service can just serve, or to undefined if the warm-up ends with no backlog. */
async function watchForBacklog(load: Load, plan: DrillPlan, signal: AbortSignal): Promise<number | undefined> {
  for (let waited = 0; waited < plan.warmUp; ) {
    const next = Math.min(Math.max(FIRST_CHECK_MS, waited * CHECK_BACKOFF), plan.warmUp)
    await sleep(next - waited, undefined, { signal })
    waited = next
    const backlog = findBacklog(load.requests, WARM_UP_THRESHOLDS)
    // Each route gets an equal share of the rate.
    if (backlog) return backlog.answersPerSecond * (plan.requests.length || plan.sessions.length)
  }
  return undefined
}
