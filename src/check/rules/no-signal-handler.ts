import { PROGRAMS } from '../../programs/table.js'
import { preloadFix } from './preload-fix.js'
import type { Rule } from './rule.js'

export const noSignalHandler: Rule = {
  id: 'no-signal-handler',
  summary: 'Node or Python is PID 1, and its source sets no handler for the signal',
  judge(container, workload) {
    const { signalPath, app, preStop, stopSignal } = container
    const { job, mayBeJob, platform } = workload
    const hop = signalPath?.at(-1)
    if (!hop?.ignoresSignal || job || mayBeJob || platform === 'image') return undefined
    // A program that needs no preload sets a handler of its own.
    if (app && !PROGRAMS[app.kind].takesPreload) return undefined
    // A hook that runs commands may stop the app itself, and the search was for SIGTERM alone.
    if (preStop?.how === 'unknown' || (stopSignal && !/^((SIG)?TERM|15)$/.test(stopSignal.value ?? '')))
      return undefined
    return {
      at: hop.at,
      proven: false,
      message:
        `${hop.program} is PID 1, which ignores a signal that it has no handler for, and its source shows none for ` +
        'SIGTERM. Unless a library sets one, every stop waits out the grace period, and SIGKILL cuts the work in flight.',
      fix: app
        ? preloadFix(app, container, workload)
        : 'Handle SIGTERM in the app: take no new work, finish what is in flight, and exit.',
    }
  },
}
