import type { Hop, Workload, WorkloadContainer } from '../workload.js'
import type { Fault, Rule } from './rule.js'

export const wrapperPid1: Rule = {
  id: 'wrapper-pid1',
  summary: 'A package manager, a build tool or su stands between the platform and the app',
  judge: (container, workload) => lostSignals('runner', container, workload),
}

export const shellForm: Rule = {
  id: 'shell-form',
  summary: 'A shell runs the command, and does not pass the signal on',
  judge: (container, workload) => lostSignals('shell', container, workload),
}

export const entrypointWithoutExec: Rule = {
  id: 'entrypoint-without-exec',
  summary: 'An entrypoint script starts the app without exec',
  judge: (container, workload) => lostSignals('script', container, workload),
}

/**
 * Returns a fault for each process of this kind that stands between the platform and the app, and may not pass the
 * signal on.
 */
function lostSignals(
  kind: Hop['kind'],
  { signalPath = [], signalsAll, project, preStop }: WorkloadContainer,
  workload: Workload,
): Fault[] {
  if (signalsAll || workload.job) return []
  return signalPath
    .filter((hop) => hop.kind === kind && hop.passesSignal !== 'yes')
    .map((hop) => {
      const certain = hop.passesSignal === 'no'
      const cause = hop.why ?? `${hop.program} does not pass the signal on.`
      const outcome = `The app ${certain ? 'gets' : 'may get'} no chance to stop, and dies by SIGKILL with its work in flight.`
      // An image that nothing deploys may be a tool that is never signalled.
      const deployed = workload.platform !== 'image' && (hop.at.file === workload.at.file || project?.certain === true)
      // A hook that runs commands may signal the app itself.
      const hookCannotSignal = preStop?.how !== 'unknown'
      return {
        at: hop.at,
        proven: certain && deployed && hookCannotSignal && !workload.mayBeJob,
        message: `${cause} ${outcome}`,
        cause,
        fix: hop.fix ?? 'Start the app directly, or with exec.',
      }
    })
}
