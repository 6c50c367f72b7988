import { formatDuration } from '../../common/duration.js'
import { PROGRAMS } from '../../programs/table.js'
import { lowerBound } from '../fact.js'
import { timelineOf } from '../timeline.js'
import { timeoutThatFits } from './app-timeout.js'
import { cite, FARGATE_STOP_TIMEOUT, graceSetting, isKnown, type Rule, timeAfterSignal } from './rule.js'

const MARGIN_MS = 5000

export const budgetExceedsGrace: Rule = {
  id: 'budget-exceeds-grace',
  summary: 'The preStop hook and the app’s own timeouts add up to more than the grace period',
  judge(container, workload) {
    const { app } = container
    const preStop = container.preStop && lowerBound(container.preStop)
    const { grace } = workload
    if (!app || !isKnown(grace) || (isKnown(preStop) && preStop.value >= grace.value)) return undefined
    // An unknown time can only add to the sum, so the known times are enough to show an excess.
    const steps = timelineOf(workload, container).steps.flatMap((step) => {
      const time = lowerBound(step.time)
      return isKnown(time) ? [{ label: step.label, time }] : []
    })
    const total = steps.reduce((sum, { time }) => sum + time.value, 0)
    if (total <= grace.value) return undefined

    const statedTotal = steps.reduce((sum, { time }) => sum + (time.how === 'stated' ? time.value : 0), 0)
    const { keepsMargin, hasOptionsInCode } = PROGRAMS[app.kind]
    const left = timeAfterSignal({ ...container, preStop }, workload) ?? grace.value
    const timeout = timeoutThatFits(app, left)
    const lower = timeout ? `set ${timeout}` : 'shorten these waits'
    const needed = total + (keepsMargin ? 0 : MARGIN_MS)
    const canRaise = workload.host !== 'cloud-run' && (!workload.fargate || needed <= FARGATE_STOP_TIMEOUT.maxMs)
    const sum = steps.map(({ label, time }) => `${label} ${cite(time)}`).join(' + ')
    return {
      at: grace.at ?? preStop?.at ?? container.at,
      // A default proves nothing for a program such as lameduck, whose options in code cannot be seen and override its
      // defaults.
      proven:
        app.certain &&
        app.graceful?.value !== false &&
        (statedTotal > grace.value || (!hasOptionsInCode && app.shutdown?.how === 'stated')),
      message: `The stop may take ${formatDuration(total)}: ${sum}. SIGKILL comes after ${cite(grace)}, and cuts whatever is still running.`,
      fix: canRaise
        ? `Set ${graceSetting(workload, needed)}, or ${lower}.`
        : `${workload.fargate ? 'Fargate allows at most 120s' : 'Cloud Run allows no more'}, so ${lower}.`,
    }
  },
}
