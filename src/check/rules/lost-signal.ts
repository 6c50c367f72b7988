import type { Container, Hop, Workload } from '../workload.js'
import type { Fault } from './rule.js'

/** Every process of this kind that stands between the platform and the app, and may keep the signal. */
export function lostSignals(
  kind: Hop['kind'],
  { signalPath = [], signalsAll, project, preStop }: Container,
  workload: Workload,
): Fault[] {
  if (signalsAll || workload.job) return []
  return signalPath
    .filter((hop) => hop.kind === kind && hop.passesSignal !== 'yes')
    .map((hop) => {
      const certain = hop.passesSignal === 'no'
      const outcome = `The app ${certain ? 'gets' : 'may get'} no chance to stop, and dies by SIGKILL with its work in flight.`
      // An image that nothing deploys may be a tool that is never signalled.
      const deployed = workload.platform !== 'image' && (hop.at.file === workload.at.file || project?.certain === true)
      // A hook that runs commands may signal the app itself.
      const unaided = preStop?.how !== 'unknown'
      return {
        at: hop.at,
        proven: certain && deployed && unaided && !workload.mayBeJob,
        message: `${hop.why ?? `${hop.program} does not pass the signal on.`} ${outcome}`,
        fix: hop.fix ?? 'Start the app directly, or with exec.',
      }
    })
}
