import type { Tree } from '../../files/tree.js'
import type { TrafficRoute } from '../../workload.js'
import { balancerOf } from './load-balancer.js'
import type { Pod } from './pod.js'
import { groupOf, type KubernetesResource, ResourceIndex, scopesOf, textsOf } from './resource.js'

/** Finds the Services that send requests to each pod. */
export function servicesByPod(
  pods: readonly Pod[],
  resources: readonly KubernetesResource[],
): Map<Pod, KubernetesResource[]> {
  const selectors = new Map(
    resources.filter(isLoadBalanced).map((each) => [each, pairsOf(each.body.get('spec', 'selector'))]),
  )
  const uses = new Map<string, number>()
  for (const pair of [...selectors.values()].flat()) uses.set(pair, (uses.get(pair) ?? 0) + 1)
  const index = new ResourceIndex()
  for (const [service, pairs] of selectors) {
    const [rarest] = pairs.toSorted((a, b) => (uses.get(a) ?? 0) - (uses.get(b) ?? 0))
    if (rarest) index.add(rarest, service)
  }
  const matches = pods.map((pod) => {
    const labels = pairsOf(pod.metadata.get('labels'))
    const selects = (service: KubernetesResource) =>
      selectors.get(service)?.every((pair) => labels.includes(pair)) ?? false
    return { pod, services: index.nearest(labels, pod.owner, selects) }
  })
  // If two workloads have one name, a Service belongs to the workload that shares its folder.
  const claim = ({ owner }: Pod, { at }: KubernetesResource) => `${owner.name} ${at.file}:${at.line}`
  const beside = ({ owner }: Pod, service: KubernetesResource) =>
    scopesOf(service)
      .slice(0, 2)
      .some((scope) => scopesOf(owner).slice(0, 2).includes(scope))
  const claimed = new Set(
    matches.flatMap(({ pod, services }) =>
      services.filter((each) => beside(pod, each)).map((each) => claim(pod, each)),
    ),
  )
  return new Map(
    matches.map(({ pod, services }) => [
      pod,
      services.filter((each) => beside(pod, each) || !claimed.has(claim(pod, each))),
    ]),
  )
}

function isLoadBalanced(resource: KubernetesResource): boolean {
  if (resource.kind !== 'Service' || groupOf(resource) !== '') return false
  const spec = resource.body.get('spec')
  const addresses = [spec.get('clusterIP'), ...spec.get('clusterIPs').items()]
  return spec.get('type').text !== 'ExternalName' && !addresses.some(({ text }) => text === 'None')
}

function pairsOf(labels: Tree): string[] {
  return [...textsOf(labels)].map(([key, value]) => `${key}=${value}`)
}

/**
 * Finds the route to each container. Declaring a port is optional, so a port number that no container declares is taken
 * to belong to `fallback`.
 */
export function routesOf(
  pod: Pod,
  services: readonly KubernetesResource[],
  fallback: Tree,
  ingresses: ResourceIndex,
): Map<Tree, TrafficRoute> {
  // Of two containers that declare one port, Kubernetes takes the first.
  const owners = new Map<string | undefined, Tree>()
  for (const container of [...pod.containers, ...pod.nativeSidecars]) {
    for (const port of container.get('ports').items()) {
      for (const { text } of [port.get('name'), port.get('containerPort')])
        if (text && !owners.has(text)) owners.set(text, container)
    }
  }
  const blueGreen = pod.owner.body.get('spec', 'strategy', 'blueGreen')
  const removedFirst = blueGreen.exists && blueGreen.get('scaleDownDelaySeconds').text !== '0'
  const routes = new Map<Tree, TrafficRoute>()
  for (const service of services) {
    const ports = service.body.get('spec', 'ports')
    for (const port of ports.isList ? ports.items() : [ports]) {
      const target = port.get('targetPort').or(port.get('port')).text
      const container = owners.get(target) ?? (/^[a-z][a-z\d-]*$/.test(target ?? '') ? undefined : fallback)
      if (!container) continue
      const balancer = balancerOf(service, port, ingresses)
      const known = routes.get(container)
      if (!known || (balancer && !known.idleTimeout))
        routes.set(container, { at: service.at, removedFirst, ...balancer })
    }
  }
  return routes
}
