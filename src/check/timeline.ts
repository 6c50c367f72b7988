import { byDefault, type Fact } from './fact.js'
import type { Workload, WorkloadContainer } from './workload.js'

export interface BudgetTimeline {
  readonly grace: Fact<number>
  /** The hook's length. With no hook it is 0 on Kubernetes, and undefined on other platforms. */
  readonly preStop: Fact<number> | undefined
  readonly appShutdown: Fact<number> | undefined
  /** The steps run one after another, starting at the request to stop. */
  readonly steps: readonly { readonly label: string; readonly time: Fact<number> }[]
}

export function timelineOf(
  workload: Workload,
  container: WorkloadContainer | undefined = workload.containers[0],
): BudgetTimeline {
  const { grace, platform, containers } = workload
  // If the container has no hook of its own, the pod still waits for the longest hook of its other containers.
  const hooks = containers.flatMap(({ preStop }) => preStop ?? [])
  const longest = hooks.toSorted((a, b) => (b.value ?? Number.MAX_VALUE) - (a.value ?? Number.MAX_VALUE))[0]
  const preStop =
    platform === 'kubernetes' ? (container?.preStop ?? longest ?? byDefault(0, 'no preStop hook')) : undefined
  const hook = container?.preStop ? [{ label: 'preStop hook', time: container.preStop }] : []
  return { grace, preStop, appShutdown: container?.app?.shutdown, steps: [...hook, ...(container?.app?.waits ?? [])] }
}
