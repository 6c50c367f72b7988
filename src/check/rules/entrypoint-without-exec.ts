import { lostSignals } from './lost-signal.js'
import type { Rule } from './rule.js'

export const entrypointWithoutExec: Rule = {
  id: 'entrypoint-without-exec',
  summary: 'An entrypoint script starts the app without exec',
  judge: (container, workload) => lostSignals('script', container, workload),
}
