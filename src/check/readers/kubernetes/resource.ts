import type { Place } from '../../fact.js'
import { foldersUpFrom } from '../../files/folders.js'
import type { Tree } from '../../files/tree.js'

/** One Kubernetes object. */
export interface Resource {
  readonly kind: string
  /** As its manifest has it, which is how other manifests refer to it. */
  readonly name: string
  readonly namespace: string | undefined
  readonly at: Place
  readonly body: Tree
  /** The outermost kustomization that includes it, or the file that stands for its Helm release. */
  readonly overlay?: string
  /** Its names after each `namePrefix` and `nameSuffix`. */
  readonly laterNames?: readonly string[]
  /** Kustomize changes it here in a way that could not be followed. */
  readonly doubt?: Place | undefined
}

const DEEPEST_LIST = 4

export function resourcesIn(body: Tree, depth = 0, impliedKind?: string): Resource[] {
  const kind = body.get('kind').text ?? impliedKind
  if (kind === undefined) return []
  if (kind.endsWith('List') || kind === 'Template') {
    const members = depth < DEEPEST_LIST ? body.get(kind === 'Template' ? 'objects' : 'items').items() : []
    return members.flatMap((member) => resourcesIn(member, depth + 1, /^(.+)List$/.exec(kind)?.[1]))
  }
  const metadata = body.get('metadata')
  const name = metadata.get('name').text || metadata.get('generateName').text || ''
  return [{ kind, name, namespace: metadata.get('namespace').text, at: body.get('kind').at, body }]
}

/** Empty for the core group, and for a member of a typed list. */
export function groupOf({ body }: Resource): string {
  return /^(.*)\//.exec(body.get('apiVersion').text ?? '')?.[1] ?? ''
}

/** Labels, annotations or a selector, as plain text. */
export function textsOf(map: Tree): Map<string, string> {
  return new Map(map.entries().map(([key, { text }]) => [key, text ?? '']))
}

/** An object without a namespace can be applied to any. */
function shareNamespace(one: Resource, other: Resource): boolean {
  return one.namespace === undefined || other.namespace === undefined || one.namespace === other.namespace
}

/** Finds objects by a key. Repositories repeat names for each environment or example, so the nearest ones win. */
export class Neighbours {
  readonly #byKey = new Map<string, Map<string, Resource[]>>()

  add(key: string, resource: Resource): void {
    const byArea = this.#byKey.get(key) ?? new Map<string, Resource[]>()
    this.#byKey.set(key, byArea)
    for (const area of areasOf(resource)) {
      const known = byArea.get(area)
      if (known) known.push(resource)
      else byArea.set(area, [resource])
    }
  }

  nearest(keys: readonly string[], from: Resource, accept: (found: Resource) => boolean = () => true): Resource[] {
    const indexes = keys.flatMap((key) => this.#byKey.get(key) ?? [])
    const reachable = (found: Resource) =>
      shareNamespace(from, found) && (!from.overlay || !found.overlay || from.overlay === found.overlay)
    for (const area of indexes.length > 0 ? areasOf(from) : []) {
      const found = indexes.flatMap((index) => index.get(area) ?? []).filter((each) => reachable(each) && accept(each))
      if (found.length > 0) return found
    }
    return []
  }
}

/** What an object lies in, from the inside out: its overlay, its file and each folder above. */
export function areasOf({ overlay, at }: Resource): string[] {
  const paths = foldersUpFrom(at.file)
  return overlay ? [...new Set([overlay, ...paths])] : paths
}
