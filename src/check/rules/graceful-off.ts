import { signalName } from '../../programs/signal-name.js'
import { PROGRAMS } from '../../programs/table.js'
import { describeOrigin } from '../fact.js'
import { gracefulFix } from './graceful-fix.js'
import type { Fault, Rule } from './rule.js'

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
