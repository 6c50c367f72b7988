import type { SourcePlace } from '../../fact.js'
import { foldersUpFrom } from '../../files/repository.js'
import type { Tree } from '../../files/tree.js'

/** One Kubernetes object. */
export interface KubernetesResource {
  readonly kind: string
  /** The name in the object's own manifest, by which other manifests refer to the object. */
  readonly name: string
  readonly namespace: string | undefined
  readonly at: SourcePlace
  readonly body: Tree
  /** The outermost kustomization that includes the object, or the file that stands for its Helm release. */
  readonly overlay?: string
  /** The object's names after each `namePrefix` and `nameSuffix`. */
  readonly laterNames?: readonly string[]
  /** The place where Kustomize changes the object in a way that could not be followed. */
  readonly unresolvedAt?: SourcePlace | undefined
}

const MAX_LIST_DEPTH = 4

export function resourcesIn(body: Tree, depth = 0, impliedKind?: string): KubernetesResource[] {
  const kind = body.get('kind').text ?? impliedKind
  if (kind === undefined) return []
  if (kind.endsWith('List') || kind === 'Template') {
    const members = depth < MAX_LIST_DEPTH ? body.get(kind === 'Template' ? 'objects' : 'items').items() : []
    return members.flatMap((member) => resourcesIn(member, depth + 1, /^(.+)List$/.exec(kind)?.[1]))
  }
  const metadata = body.get('metadata')
  const name = metadata.get('name').text || metadata.get('generateName').text || ''
  return [{ kind, name, namespace: metadata.get('namespace').text, at: body.get('kind').at, body }]
}

/** Returns the object's API group, which is empty for the core group and for a member of a typed list. */
export function groupOf({ body }: KubernetesResource): string {
  return /^(.*)\//.exec(body.get('apiVersion').text ?? '')?.[1] ?? ''
}

/** Reads labels, annotations or a selector as plain text. */
export function textsOf(map: Tree): Map<string, string> {
  return new Map(map.entries().map(([key, { text }]) => [key, text ?? '']))
}

/** An object without a namespace can be applied to any namespace. */
function shareNamespace(one: KubernetesResource, other: KubernetesResource): boolean {
  return one.namespace === undefined || other.namespace === undefined || one.namespace === other.namespace
}

/** Finds objects by a key. Repositories repeat names for each environment or example, so the nearest ones win. */
export class ResourceIndex {
  readonly #byKey = new Map<string, Map<string, KubernetesResource[]>>()

  add(key: string, resource: KubernetesResource): void {
    const byScope = this.#byKey.get(key) ?? new Map<string, KubernetesResource[]>()
    this.#byKey.set(key, byScope)
    for (const scope of scopesOf(resource)) {
      const known = byScope.get(scope)
      if (known) known.push(resource)
      else byScope.set(scope, [resource])
    }
  }

  nearest(
    keys: readonly string[],
    from: KubernetesResource,
    accept: (found: KubernetesResource) => boolean = () => true,
  ): KubernetesResource[] {
    const indexes = keys.flatMap((key) => this.#byKey.get(key) ?? [])
    const reachable = (found: KubernetesResource) =>
      shareNamespace(from, found) && (!from.overlay || !found.overlay || from.overlay === found.overlay)
    for (const scope of indexes.length > 0 ? scopesOf(from) : []) {
      const found = indexes.flatMap((index) => index.get(scope) ?? []).filter((each) => reachable(each) && accept(each))
      if (found.length > 0) return found
    }
    return []
  }
}

/** Lists the scopes that hold an object, from the inside out: its overlay, its file and each folder above. */
export function scopesOf({ overlay, at }: KubernetesResource): string[] {
  const paths = foldersUpFrom(at.file)
  return overlay ? [...new Set([overlay, ...paths])] : paths
}
