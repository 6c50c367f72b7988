import { formatDuration } from '../../common/duration.js'
import { timeoutThatFits } from './app-timeout.js'
import { cite, isKnown, type Rule, timeAfterSignal } from './rule.js'

/** Less unused time than this is a sensible margin, and is not reported. */
const MIN_UNUSED_MS = 20_000

export const budgetUnused: Rule = {
  id: 'budget-unused',
  summary: 'The app cuts its work long before the platform would',
  judge(container, workload) {
    // Knative's grace period is its request timeout, which was not chosen for the stop.
    if (workload.host) return undefined
    const { app } = container
    const { grace } = workload
    const allowed = timeAfterSignal(container, workload)
    if (!app || !isKnown(app.shutdown) || !isKnown(grace) || !grace.at || allowed === undefined) return undefined
    const used = app.waits.reduce((sum, { time }) => sum + (time.value ?? Number.POSITIVE_INFINITY), 0)
    if (app.graceful?.value === false || used > allowed / 2 || allowed - used < MIN_UNUSED_MS) return undefined
    const timeout = timeoutThatFits(app, allowed)
    if (!timeout) return undefined
    return {
      at: grace.at,
      proven: false,
      message: `The grace period of ${cite(grace)} leaves the app ${formatDuration(allowed)}, but it cuts its work after ${cite(app.shutdown)}.`,
      fix: `Set ${timeout}, or lower the grace period.`,
    }
  },
}
