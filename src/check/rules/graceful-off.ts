import { signalName } from '../../programs/signal-name.js'
import { PROGRAMS } from '../../programs/table.js'
import { describeOrigin } from '../fact.js'
import type { App, Workload, WorkloadContainer } from '../workload.js'
import { timeoutThatFits } from './app-timeout.js'
import { type Fault, graceSetting, knownWaits, type Rule, timeAfterSignal } from './rule.js'

export const gracefulOff: Rule = {
  id: 'graceful-off',
  summary: 'The graceful stop is turned off, or cannot run',
  judge(container, workload) {
    const { app, at, stopSignal } = container
    const faults: Fault[] = []
    if (app?.graceful?.value === false && !workload.job) {
      faults.push({
        at: app.graceful.at ?? at,
        proven: app.certain && app.graceful.how === 'stated',
        message: `Graceful shutdown is off (${describeOrigin(app.graceful)}), so work in flight is dropped when it is told to stop.`,
        fix: gracefulFix(PROGRAMS[app.kind].turnOnGraceful ?? 'Turn it on.', app, container, workload),
      })
    }
    if (signalName(stopSignal?.value) === 'SIGKILL') {
      faults.push({
        at: stopSignal?.at ?? at,
        proven: false,
        message: 'The stop signal is SIGKILL, so no handler runs and work in flight is lost.',
        fix: 'Remove the setting, so that the app gets SIGTERM.',
      })
    }
    return faults
  },
}

/**
 * Extends the fix `turnOn` with any upgrade that the graceful stop needs, and any timeout that makes it fit the grace
 * period.
 */
function gracefulFix(turnOn: string, app: App, container: WorkloadContainer, workload: Workload): string {
  const upgrade = app.needsUpgradeTo && `Upgrade to ${app.needsUpgradeTo} or later.`
  const timing = timingOnceGraceful(app, container, workload)
  return [upgrade, turnOn, timing && `Also set ${timing}.`].filter(Boolean).join(' ')
}

function timingOnceGraceful(app: App, container: WorkloadContainer, workload: Workload): string | undefined {
  const shutdown = app.shutdownOnceGraceful
  const allowed = timeAfterSignal(container, workload)
  if (!shutdown || allowed === undefined) return undefined
  const graceful = { ...app, shutdown, waits: [...app.waits, { label: 'graceful stop', time: shutdown }] }
  const needed = (container.preStop?.value ?? 0) + knownWaits(graceful)
  return timeoutThatFits(graceful, allowed) ?? graceSetting(workload, needed)
}
