import type { Tree } from '../../files/tree.js'
import { isKnativeService } from './knative.js'
import { groupOf, type KubernetesResource, type ResourceIndex } from './resource.js'

const TEMPLATE = ['spec', 'template']
const TEMPLATE_PATHS = new Map([
  ['Pod', []],
  ['Deployment', TEMPLATE],
  ['StatefulSet', TEMPLATE],
  ['DaemonSet', TEMPLATE],
  ['ReplicaSet', TEMPLATE],
  ['ReplicationController', TEMPLATE],
  ['DeploymentConfig', TEMPLATE],
  ['Rollout', TEMPLATE],
  ['Job', TEMPLATE],
  ['CronJob', ['spec', 'jobTemplate', ...TEMPLATE]],
])
const GROUPS = new Set(['', 'apps', 'batch', 'extensions', 'argoproj.io', 'apps.openshift.io', 'apps.kruise.io'])

export interface Pod {
  readonly owner: KubernetesResource
  /** The object that holds the template: the owner, or what a Rollout's `workloadRef` names. */
  readonly source: KubernetesResource
  /** The path of the pod template within `source`. */
  readonly path: readonly string[]
  readonly metadata: Tree
  readonly spec: Tree
  readonly containers: readonly Tree[]
  readonly nativeSidecars: readonly Tree[]
}

/** Returns the path of the object's pod template, or undefined if the object runs no pods. */
export function templatePathOf(resource: KubernetesResource): readonly string[] | undefined {
  if (isKnativeService(resource)) return TEMPLATE
  const path = TEMPLATE_PATHS.get(resource.kind)
  return path && GROUPS.has(groupOf(resource)) ? path : undefined
}

export function podsOf(resources: readonly KubernetesResource[], resourceIndex: ResourceIndex): Pod[] {
  const pods = resources.flatMap((owner) => podOf(owner, resourceIndex) ?? [])
  const referenced = new Set(pods.filter(({ owner, source }) => owner !== source).map(({ source }) => source))
  const whole = new Set(pods.filter(hasLabels).map(({ owner }) => `${owner.kind}/${owner.name}`))
  return pods.filter((pod) => !referenced.has(pod.owner) && !isFragment(pod, whole))
}

function podOf(owner: KubernetesResource, resourceIndex: ResourceIndex): Pod | undefined {
  const path = templatePathOf(owner)
  if (!path) return undefined
  const reference = owner.body.get('spec', 'workloadRef')
  const key = `${reference.get('kind').text}/${reference.get('name').text}`
  const source = (reference.exists && resourceIndex.nearest([key], owner)[0]) || owner
  const template = source.body.get(...path)
  const spec = template.get('spec')
  const listed = (name: string) =>
    spec
      .get(name)
      .items()
      .filter(({ isMap }) => isMap)
  const containers = listed('containers')
  const nativeSidecars = listed('initContainers').filter((each) => each.get('restartPolicy').text === 'Always')
  if (containers.length === 0) return undefined
  return { owner, source, path, metadata: template.get('metadata'), spec, containers, nativeSidecars }
}

function hasLabels({ metadata }: Pod): boolean {
  return metadata.get('labels').exists
}

/** Whether the object is only a patch that no kustomization here lists, such as a file for `kubectl patch`. */
function isFragment(pod: Pod, whole: ReadonlySet<string>): boolean {
  const { kind, name, at, overlay } = pod.owner
  // OpenShift fills in the image from a trigger.
  if (overlay || kind === 'DeploymentConfig') return false
  if (![...pod.containers, ...pod.nativeSidecars].some((each) => each.get('image').exists)) return true
  if (hasLabels(pod) || isKnativeService(pod.owner)) return false
  const needsLabels = !['Pod', 'Job', 'CronJob'].includes(kind)
  return /(^|[/._-])(patch(es)?|overlays?)[/._-]/i.test(at.file) || (needsLabels && whole.has(`${kind}/${name}`))
}
