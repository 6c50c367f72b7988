import { byDefault, type SourcePlace, unknown } from '../../fact.js'
import type { Tree } from '../../files/tree.js'
import type { TrafficRoute } from '../../workload.js'
import type { EcsService, Task } from './task.js'

/** The resources of one CloudFormation template or Terraform root, which refer to each other by address. */
export class Stack {
  readonly tasks = new Map<string, Omit<Task, 'services'>>()
  readonly services: {
    readonly task: Tree
    readonly settings: Tree
    readonly capacity: readonly Tree[]
    readonly targets: readonly { readonly at: SourcePlace; readonly container: Tree; readonly group: Tree }[]
  }[] = []
  readonly deregistrationDelays = new Map<string, Tree>()
  readonly balancers = new Map<string, { readonly type: Tree; readonly idleTimeout: Tree }>()
  /**
   * Maps a target group to the listener or rule that forwards to it, a rule to its listener, and a listener to its
   * balancer.
   */
  readonly #upstream = new Map<string, readonly string[]>()

  /** For a listener, `parent` is its balancer, and for a rule its listener. */
  addForwarder(address: string, parent: Tree, actions: Tree): void {
    this.#upstream.set(address, parent.references)
    for (const group of referencesIn(actions, new Set())) this.#upstream.set(group, [address])
  }

  link(): Task[] {
    const services = new Map<string, EcsService[]>([...this.tasks.keys()].map((address) => [address, []]))
    for (const { task, targets, ...service } of this.services) {
      const routes = targets.map(({ at, container, group }) => ({ container, route: this.#routeTo(group, at) }))
      for (const address of task.references) services.get(address)?.push({ ...service, targets: routes })
    }
    return [...this.tasks].map(([address, task]) => ({ ...task, services: services.get(address) ?? [] }))
  }

  #routeTo(group: Tree, at: SourcePlace): TrafficRoute {
    const [address, ...others] = group.references.filter((each) => this.deregistrationDelays.has(each))
    if (!address || others.length > 0) {
      return { at, removedFirst: true, deregistrationDelay: unknown('its target group cannot be resolved', group.at) }
    }
    const deregistrationDelay =
      this.deregistrationDelays.get(address)?.number(1000) ?? byDefault(300_000, 'target group default')
    const reached = new Set([address])
    for (const each of reached) for (const next of this.#upstream.get(each) ?? []) reached.add(next)
    const [balancer, another] = [...reached].flatMap((each) => this.balancers.get(each) ?? [])
    // A network load balancer pools no connections.
    const pools = balancer && !another && (!balancer.type.exists || balancer.type.text === 'application')
    const idleTimeout = pools ? (balancer.idleTimeout.number(1000) ?? byDefault(60_000, 'ALB default')) : undefined
    return { at, removedFirst: true, deregistrationDelay, idleTimeout }
  }
}

function referencesIn(value: Tree, seen: Set<Tree>): string[] {
  if (seen.has(value)) return []
  seen.add(value)
  const inside = [...value.items(), ...value.entries().map(([, each]) => each)]
  return [...value.references, ...inside.flatMap((each) => referencesIn(each, seen))]
}
