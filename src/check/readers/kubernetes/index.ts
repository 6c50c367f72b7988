import type { Item } from '../../files/item.js'
import type { Repository } from '../../files/repository.js'
import type { ConfigFile, Workload } from '../../workload.js'
import { filesIn } from './config.js'
import { deployedResources } from './kustomize.js'
import { ingressesByService } from './load-balancer.js'
import { MESH_SETTINGS } from './mesh.js'
import { podsOf } from './pod.js'
import { Neighbours, resourcesIn } from './resource.js'
import { servicesByPod } from './services.js'
import { workloadOf } from './workload.js'

export function kubernetesWorkloads(documents: Item[], repository: Repository): Workload[] {
  const resources = deployedResources(documents, repository)
  const named = new Neighbours()
  for (const each of resources) named.add(each.kind === MESH_SETTINGS ? each.kind : `${each.kind}/${each.name}`, each)
  const ingresses = ingressesByService(resources)
  const targets = new Set(repository.targets)
  const workloads = [...servicesByPod(podsOf(resources, named), resources)]
    .filter(([{ owner }]) => targets.has(owner.at.file) || targets.has(owner.overlay ?? ''))
    .map(([pod, services]) => workloadOf(pod, services, named, ingresses))
  // Overlays that change nothing about how a base stops count once.
  return [...new Map(workloads.map((workload) => [JSON.stringify(workload, withMaps), workload])).values()]
}

function withMaps(_key: string, value: unknown): unknown {
  return value instanceof Map ? [...value] : value
}

/** Every entry of every ConfigMap that is written out as a manifest. */
export function configMapFiles(documents: Item[]): (ConfigFile & { configMap: string })[] {
  return documents
    .flatMap((document) => resourcesIn(document))
    .filter(({ kind }) => kind === 'ConfigMap')
    .flatMap((resource) => filesIn(resource).map((file) => ({ ...file, configMap: resource.name })))
}
