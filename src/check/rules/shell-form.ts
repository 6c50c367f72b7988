import { lostSignals } from './lost-signal.js'
import type { Rule } from './rule.js'

export const shellForm: Rule = {
  id: 'shell-form',
  summary: 'A shell runs the command, and does not pass the signal on',
  judge: (container, workload) => lostSignals('shell', container, workload),
}
