import { PLATFORMS } from '../../../lifecycle/platforms.js'
import { byDefault, type Fact, stated, unknown } from '../../fact.js'
import type { Tree } from '../../files/tree.js'
import type { Sidecar, TrafficRoute, Workload, WorkloadContainer } from '../../workload.js'
import { configFilesOf, environmentOf, expand } from './config.js'
import { injectedSidecars, istioDrainOf } from './mesh.js'
import { misplacedIn } from './misplaced.js'
import type { Pod } from './pod.js'
import { preStopOf, preStopProgramOf } from './pre-stop.js'
import { portsOf, probeOf } from './probe.js'
import { delayOf, isAuxiliary, nativeSidecar, ordinarySidecar, proxyOf } from './proxies.js'
import type { KubernetesResource, ResourceIndex } from './resource.js'
import { routesOf } from './services.js'

const UNRESOLVED_PATCH = 'Kustomize may change it in a way that could not be followed'

const RUNTIME_SETTINGS = ['securityContext', 'volumeMounts', 'resources', 'workingDir', 'shareProcessNamespace']

export function workloadOf(
  pod: Pod,
  services: readonly KubernetesResource[],
  resourceIndex: ResourceIndex,
  ingresses: ResourceIndex,
): Workload {
  const { owner, source, spec } = pod
  const candidates = pod.containers.filter((each) => !isAuxiliary(each))
  const apps = candidates.length > 0 ? candidates : pod.containers.slice(0, 1)
  const preferred = pod.metadata.get('annotations', 'kubectl.kubernetes.io/default-container').text ?? owner.name
  const byPreferredName = apps.find((each) => each.get('name').text === preferred)
  const routes = routesOf(pod, services, byPreferredName ?? (apps[0] as Tree), ingresses)
  const main = byPreferredName ?? apps.find((each) => routes.has(each)) ?? (apps[0] as Tree)
  const all = [...new Set([main, ...pod.containers, ...pod.nativeSidecars])]
  const injected = injectedSidecars(pod, resourceIndex)

  const routeTo = (container: Tree): TrafficRoute | undefined => {
    const front = container === main ? all.find((each) => routes.has(each) && proxyOf(each)?.inFront) : undefined
    const route = routes.get(container) ?? (front && routes.get(front))
    // Behind a proxy, the load balancer's pooled connections end at the proxy.
    return route && (injected.length > 0 || !routes.has(container)) ? { ...route, idleTimeout: undefined } : route
  }

  const containers: WorkloadContainer[] = []
  const sidecars: Sidecar[] = []
  for (const item of all) {
    const role = apps.includes(item) ? 'app' : 'sidecar'
    const container: WorkloadContainer = {
      ...containerOf(item, item === main, pod, resourceIndex),
      role,
      route: routeTo(item),
    }
    containers.push(container)
    const proxy = role === 'sidecar' ? proxyOf(item)?.name : undefined
    if (proxy === undefined) continue
    const delay = proxy === 'istio-proxy' ? istioDrainOf(pod, resourceIndex) : delayOf(proxy, container)
    sidecars.push(pod.nativeSidecars.includes(item) ? nativeSidecar(container) : ordinarySidecar(container, delay))
  }

  const grace =
    spec.get('terminationGracePeriodSeconds').number(1000) ??
    byDefault(PLATFORMS.kubernetes.gracePeriod, 'Kubernetes default')
  const runsOnce = ['Never', 'OnFailure'].includes(spec.get('restartPolicy').text ?? '')
  return {
    name: owner.name || nameOf(main, pod),
    kind: owner.kind,
    platform: 'kubernetes',
    at: owner.at,
    grace: source.unresolvedAt ? unknown(UNRESOLVED_PATCH, source.unresolvedAt) : grace,
    job: owner.kind === 'Job' || owner.kind === 'CronJob' || runsOnce,
    containers,
    sidecars: [...sidecars, ...injected.filter(({ name }) => !sidecars.some((each) => each.name === name))],
    misplaced: misplacedIn(pod),
  }
}

/** A manifest may leave its names for a tool to add, but a report needs a name. */
function nameOf(container: Tree, { owner }: Pod): string {
  return container.get('name').text || owner.name || `unnamed ${owner.kind}`
}

function containerOf(
  item: Tree,
  isMain: boolean,
  pod: Pod,
  resourceIndex: ResourceIndex,
): Omit<WorkloadContainer, 'role'> {
  const name = nameOf(item, pod)
  const { env, moreEnv } = environmentOf(item, pod, resourceIndex)
  const words = (key: string): Fact<string[]> | undefined => {
    const fact = item.get(key).words()
    return fact?.how === 'stated'
      ? stated(
          fact.value.map((word) => expand(word, env)),
          fact.at,
        )
      : fact
  }
  const { unresolvedAt } = pod.source
  return {
    name,
    at: item.at,
    image: item.get('image').text,
    workdir: item.get('workingDir').text,
    entrypoint: words('command'),
    args: words('args'),
    stopSignal: item.get('lifecycle', 'stopSignal').string(),
    env,
    moreEnv,
    configFiles: configFilesOf(item, isMain ? [pod.owner.name, name] : [name], pod, resourceIndex),
    preStop: unresolvedAt ? unknown(UNRESOLVED_PATCH, unresolvedAt) : preStopOf(item, env, moreEnv !== undefined),
    preStopProgram: unresolvedAt ? undefined : preStopProgramOf(item),
    ports: portsOf(item),
    runtimeSettings: RUNTIME_SETTINGS.filter((key) => item.get(key).exists || pod.spec.get(key).exists),
    readiness: probeOf(item, 'readinessProbe'),
    liveness: probeOf(item, 'livenessProbe'),
  }
}
