// Turns Kubernetes objects into workloads. kustomize.ts gives the objects as they would reach a cluster, pod.ts finds
// their pod templates, services.ts finds what routes to each pod, and workload.ts reads the settings.

import { groupBy, identityOf } from '../../collections.js'
import type { Repository } from '../../files/repository.js'
import type { Tree } from '../../files/tree.js'
import { isDevelopmentPath } from '../../rules/purpose.js'
import type { ConfigFile, Workload } from '../../workload.js'
import type { Release } from '../helm/index.js'
import { filesIn } from './config.js'
import { knativeFacts } from './knative.js'
import { deployedResources } from './kustomize.js'
import { ingressesByService } from './load-balancer.js'
import { MESH_SETTINGS } from './mesh.js'
import { podsOf } from './pod.js'
import { ResourceIndex, resourcesIn } from './resource.js'
import { servicesByPod } from './services.js'
import { workloadOf } from './workload.js'

export function kubernetesWorkloads(
  documents: readonly Tree[],
  repository: Repository,
  releases: readonly Release[] = [],
): Workload[] {
  const released = releases.flatMap(({ file: overlay, documents: rendered }) =>
    rendered.flatMap((document) => resourcesIn(document)).map((resource) => ({ ...resource, overlay })),
  )
  const resources = [...deployedResources(documents, repository), ...released]
  const resourceIndex = new ResourceIndex()
  for (const each of resources)
    resourceIndex.add(each.kind === MESH_SETTINGS ? each.kind : `${each.kind}/${each.name}`, each)
  const ingresses = ingressesByService(resources)
  const workloads = [...servicesByPod(podsOf(resources, resourceIndex), resources)]
    .filter(([{ owner }]) => repository.isTarget(owner.at.file) || repository.isTarget(owner.overlay ?? ''))
    .filter(([{ owner }]) => !repository.excluded.has(owner.overlay ?? ''))
    .map(([pod, services]) => ({
      pod,
      workload: { ...workloadOf(pod, services, resourceIndex, ingresses), ...knativeFacts(pod, repository) },
    }))
  // Overlays that change nothing about how a base stops give one workload, which is for development only if every such
  // overlay is.
  return [...groupBy(workloads, ({ workload }) => identityOf(workload)).values()].flatMap((copies) => {
    const development = copies.every(({ pod }) => isDevelopmentPath(pod.owner.overlay ?? ''))
    return copies.slice(-1).map(({ workload }) => (development ? { ...workload, development } : workload))
  })
}

/** Lists every entry of every ConfigMap that is written out as a manifest. */
export function configMapFiles(documents: readonly Tree[]): (ConfigFile & { configMap: string })[] {
  return documents
    .flatMap((document) => resourcesIn(document))
    .filter(({ kind }) => kind === 'ConfigMap')
    .flatMap((resource) => filesIn(resource).map((file) => ({ ...file, configMap: resource.name })))
}
