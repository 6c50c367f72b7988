import { describeOrigin } from '../fact.js'
import type { Fault, Rule } from './rule.js'

export const gracefulOff: Rule = {
  id: 'graceful-off',
  summary: 'The graceful stop is turned off, or cannot run',
  judge({ app, at, stopSignal }, workload) {
    const faults: Fault[] = []
    if (app?.graceful?.value === false && !workload.job) {
      faults.push({
        at: app.graceful.at ?? at,
        proven: app.certain && app.graceful.how === 'stated',
        message: `Graceful shutdown is off (${describeOrigin(app.graceful)}), so requests in flight are dropped at SIGTERM.`,
        fix: 'Set server.shutdown=graceful.',
      })
    }
    const signal = stopSignal?.value?.toUpperCase().replace(/^SIG/, '')
    if (signal === 'KILL' || signal === '9') {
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
