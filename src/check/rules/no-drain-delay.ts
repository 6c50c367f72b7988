import { PROGRAMS } from '../../programs/table.js'
import { describePlace } from '../fact.js'
import type { App, Workload } from '../workload.js'
import { preloadFix } from './preload-fix.js'
import { graceSetting, isKnown, knownWaits, type Rule } from './rule.js'

const SLEEP_MS = 5000
/** An app with no known timeout should have at least this long left after the sleep. */
const MIN_STOP_MS = 10_000

export const noDrainDelay: Rule = {
  id: 'no-drain-delay',
  summary: 'Nothing keeps the app serving while routers learn of the stop',
  judge(container, workload) {
    const { route, preStop, preStopFails, preStopProgram, app, at, name } = container
    const { platform, job } = workload
    if (platform !== 'kubernetes' || job || !route || route.removedFirst) return undefined
    if ((preStop && preStop.value !== 0) || (app?.drainDelay && app.drainDelay.value !== 0)) return undefined
    // Even with a drain delay of 0, lameduck keeps accepting while requests arrive.
    if (app && PROGRAMS[app.kind].followsTraffic) return undefined
    const sleep = `lifecycle.preStop.sleep.seconds: 5 (10 or more behind a cloud load balancer)${roomForSleep(app, workload)}`
    if (preStopFails) {
      return {
        at: preStop?.at ?? at,
        proven: false,
        message:
          `The preStop hook runs ${preStopProgram}, which the image lacks, so the hook fails at once. SIGTERM then races ` +
          'the removal of the endpoint, and unless the app keeps accepting by itself, requests are refused in every rollout.',
        fix: `Replace the hook with one that needs no program: ${sleep}.`,
      }
    }
    return {
      at,
      proven: false,
      message:
        `A Service (${describePlace(route.at)}) routes to ${name}, which has no preStop delay. SIGTERM races the ` +
        'removal of its endpoint, so unless the app keeps accepting by itself, requests are refused in every rollout.',
      fix:
        app && PROGRAMS[app.kind].takesPreload
          ? `${preloadFix(app, container, workload)} Or add ${sleep}.`
          : `Add ${sleep}.`,
    }
  },
}

/** The sleep counts against the grace period, so a tight grace period must grow with it. */
function roomForSleep(app: App | undefined, workload: Workload): string {
  const { grace } = workload
  const waits = knownWaits(app)
  if (!isKnown(grace) || grace.value >= SLEEP_MS + (waits || MIN_STOP_MS)) return ''
  return `, and as much to the grace period (${graceSetting(workload, SLEEP_MS + Math.max(waits, grace.value))})`
}
