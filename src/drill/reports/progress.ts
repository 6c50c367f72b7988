import { formatDuration } from '../../lifecycle/duration.js'
import type { Plan } from '../plan.js'
import { READY_PATH } from '../readiness.js'
import type { ReplicaFacts, Step } from '../timeline.js'

export function describePlan({ command, replicas, rate, paths, lag, grace }: Plan): string {
  return (
    `Rehearsing a Kubernetes rollout of: ${command.join(' ')}\n` +
    `${replicas} replicas, ${rate} requests a second to ${paths.join(', ')}, ` +
    `routing lag ${formatDuration(lag)}, grace period ${formatDuration(grace)}\n`
  )
}

export function describeExit({ exit }: ReplicaFacts): string {
  return typeof exit === 'number' ? `exited with code ${exit}` : `ended by ${exit}`
}

const STEPS: Record<Step, (replica: ReplicaFacts) => string> = {
  started: ({ port }) => `starting, with PORT=${port}`,
  ready: ({ readyPath }) => (readyPath ? `ready at ${readyPath}` : `listening (it has no ${READY_PATH})`),
  signalled: () => 'sent SIGTERM',
  removed: () => 'removed from the router',
  killed: () => 'sent SIGKILL: the grace period is over',
  exited: describeExit,
}

export function describeStep(step: Step, replica: ReplicaFacts): string {
  const seconds = ((replica.at[step] ?? 0) / 1000).toFixed(1)
  return `${seconds.padStart(6)}s  replica ${replica.id}  ${STEPS[step](replica)}`
}
