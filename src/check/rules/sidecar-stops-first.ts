import { formatDuration } from '../../common/duration.js'
import { cite, isKnown, isMain, type Rule } from './rule.js'

export const sidecarStopsFirst: Rule = {
  id: 'sidecar-stops-first',
  summary: 'A proxy that the app depends on stops before the app has drained',
  judge(container, workload) {
    if (!isMain(container, workload) || container.role !== 'app' || workload.job) return undefined
    const hook = container.preStop?.value ?? 0
    const needs = Math.min(
      hook + (isKnown(container.app?.shutdown) ? container.app.shutdown.value : 0),
      workload.grace.value ?? Number.POSITIVE_INFINITY,
    )
    return workload.sidecars.flatMap(({ name, at, lasts, fix }) => {
      // An app with no known timeout still has work in flight when its signal comes.
      const outlivesApp = !isKnown(lasts) || (lasts.value >= needs && lasts.value > hook)
      if (outlivesApp) return []
      const when = lasts.value === 0 ? 'is told to stop at once' : `stops after ${cite(lasts)}`
      const app = needs > 0 ? `may run for ${formatDuration(needs)} or more` : 'is still finishing its work'
      return {
        at,
        proven: false,
        message: `${name} ${when}, while ${container.name} ${app}. What goes through it fails meanwhile.`,
        fix,
      }
    })
  },
}
