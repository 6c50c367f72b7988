import { formatDuration } from '../../lifecycle/duration.js'
import { timelineOf } from '../timeline.js'
import { cite, graceSetting, isKnown, type Rule, timeAfterSignal } from './rule.js'

const MARGIN = 5000

export const budgetExceedsGrace: Rule = {
  id: 'budget-exceeds-grace',
  summary: 'The preStop hook and the app’s own timeouts add up to more than the grace period',
  judge(container, workload) {
    const { app, preStop } = container
    const { grace } = workload
    if (!app || !isKnown(grace) || (isKnown(preStop) && preStop.value >= grace.value)) return undefined
    // Whatever is unknown can only add to the sum.
    const steps = timelineOf(workload, container).steps.flatMap(({ label, time }) =>
      isKnown(time) ? [{ label, time }] : [],
    )
    const total = steps.reduce((sum, { time }) => sum + time.value, 0)
    if (total <= grace.value) return undefined

    const statedTotal = steps.reduce((sum, { time }) => sum + (time.how === 'stated' ? time.value : 0), 0)
    const lameduck = app.kind === 'lameduck'
    const left = timeAfterSignal(container, workload) ?? grace.value
    const setting = lameduck ? 'LAMEDUCK_GRACE_PERIOD' : 'spring.lifecycle.timeout-per-shutdown-phase'
    const lower = `set ${setting} to ${formatDuration(lameduck ? left : left * 0.8)}`
    const raise = `Set ${graceSetting(workload, total + (lameduck ? 0 : MARGIN))}`
    const sum = steps.map(({ label, time }) => `${label} ${cite(time)}`).join(' + ')
    return {
      at: grace.at ?? preStop?.at ?? container.at,
      // lameduck's options in code, which beat its defaults, cannot be seen.
      proven: app.certain && (statedTotal > grace.value || (!lameduck && app.shutdown?.how === 'stated')),
      message: `The stop may take ${formatDuration(total)}: ${sum}. SIGKILL comes after ${cite(grace)}, and cuts whatever is still running.`,
      fix: app.waits.length > 1 ? `${raise}, or shorten these waits.` : `${raise}, or ${lower}.`,
    }
  },
}
