import { byDefault, type Fact, stated, unknown } from '../../fact.js'
import { parseDocuments } from '../../files/documents.js'
import { Tree } from '../../files/tree.js'
import type { Sidecar } from '../../workload.js'
import { goDuration } from '../durations.js'
import type { Pod } from './pod.js'
import { nativeSidecar } from './proxies.js'
import type { KubernetesResource, ResourceIndex } from './resource.js'

/** Every IstioOperator is indexed under this one key, since a pod does not name its IstioOperator. */
export const MESH_SETTINGS = 'IstioOperator'

/** From Istio 1.27, the injected proxy is a native sidecar by default. */
const FIRST_NATIVE_ISTIO_MINOR = 27

/** Lists the proxies that a service mesh adds when the pod is created. */
export function injectedSidecars(pod: Pod, resourceIndex: ResourceIndex): Sidecar[] {
  if (pod.spec.get('hostNetwork').text === 'true') return []
  const [namespace] = resourceIndex.nearest([`Namespace/${pod.owner.namespace}`], pod.owner)
  const namespaceMetadata = namespace?.body.get('metadata') ?? new Tree(pod.owner.at)
  return [istioOf(pod, namespaceMetadata, resourceIndex), linkerdOf(pod, namespaceMetadata)].filter(
    (sidecar) => sidecar !== undefined,
  )
}

function istioOf(pod: Pod, namespace: Tree, resourceIndex: ResourceIndex): Sidecar | undefined {
  const [labels, annotations] = [pod.metadata.get('labels'), pod.metadata.get('annotations')]
  const signs = [
    namespace.get('labels', 'istio-injection'),
    labels.get('sidecar.istio.io/inject').or(annotations.get('sidecar.istio.io/inject')),
    labels.get('istio.io/rev').or(namespace.get('labels', 'istio.io/rev')),
    annotations.get('proxy.istio.io/config'),
  ].filter(({ exists }) => exists)
  const at = signs.at(-1)?.at
  if (!at || signs.some(({ text }) => text === 'false' || text === 'disabled')) return undefined
  const native = annotations.get('sidecar.istio.io/nativeSidecar').text
  if (native === 'true') return nativeSidecar({ name: 'istio-proxy', at })
  const revision = labels.get('istio.io/rev').or(namespace.get('labels', 'istio.io/rev'))
  const versions = [revision, ...meshesOf(pod, resourceIndex).map(({ body }) => body.get('spec', 'tag'))]
  const minor = versions.map(({ text = '' }) => /(?:^|\D)1[.-](\d+)/.exec(text)?.[1]).find(Boolean)
  const isOrdinary = native === 'false' || Number(minor) < FIRST_NATIVE_ISTIO_MINOR
  const lasts = isOrdinary
    ? istioDrainOf(pod, resourceIndex)
    : unknown('from Istio 1.27, the proxy stops after the app', at)
  const fix = `Raise terminationDrainDuration in the pod's proxy.istio.io/config annotation, or set sidecar.istio.io/nativeSidecar: "true".`
  return { name: 'istio-proxy', at, lasts, fix }
}

function meshesOf(pod: Pod, resourceIndex: ResourceIndex): KubernetesResource[] {
  return resourceIndex.nearest([MESH_SETTINGS], { ...pod.owner, namespace: undefined, overlay: undefined })
}

export function istioDrainOf(pod: Pod, resourceIndex: ResourceIndex): Fact<number> {
  const { text = '', textAt, at } = pod.metadata.get('annotations', 'proxy.istio.io/config')
  const { items, skipped } = parseDocuments(text, textAt)
  if (skipped.length > 0) return unknown('its proxy.istio.io/config cannot be read', at)
  const meshes = meshesOf(pod, resourceIndex)
  const configs = [...items, ...meshes.map(({ body }) => body.get('spec', 'meshConfig', 'defaultConfig'))]
  const first = (...path: string[]) =>
    configs.map((config) => config.get(...path)).find(({ exists }) => exists) ?? new Tree(at)
  const waits = first('proxyMetadata', 'EXIT_ON_ZERO_ACTIVE_CONNECTIONS')
  if (waits.text === 'true') return stated(Number.POSITIVE_INFINITY, waits.at)
  const drain = first('terminationDrainDuration').string()
  return drain ? goDuration(drain) : byDefault(5000, 'Istio default')
}

function linkerdOf(pod: Pod, namespace: Tree): Sidecar | undefined {
  const setting = (key: string) => pod.metadata.get('annotations', key).or(namespace.get('annotations', key))
  const { text, at } = setting('linkerd.io/inject')
  if (text !== 'enabled' && text !== 'ingress') return undefined
  const native = ['alpha', 'beta'].some(
    (stage) => setting(`config.${stage}.linkerd.io/proxy-enable-native-sidecar`).text === 'true',
  )
  if (native) return nativeSidecar({ name: 'linkerd-proxy', at })
  const wait = 'config.alpha.linkerd.io/proxy-wait-before-exit-seconds'
  const lasts = setting(wait).number(1000) ?? unknown("it depends on the mesh's settings", at)
  return { name: 'linkerd-proxy', at, lasts, fix: `Raise the pod's ${wait} annotation.` }
}
