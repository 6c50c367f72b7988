import { posix } from 'node:path'
import { parseDocuments } from '../../files/documents.js'
import { type Repository, STDIN } from '../../files/repository.js'
import { Tree } from '../../files/tree.js'
import { withGenerated } from './generators.js'
import { type KubernetesResource, resourcesIn } from './resource.js'
import { markUnresolved, withCommonFields, withPatch } from './transforms.js'

const FILE_NAMES = ['kustomization.yaml', 'kustomization.yml', 'Kustomization']
/** Kustomizations that each include the last one twice would otherwise grow without bound. */
const MAX_RESOURCES = 20_000
const MAX_COMPONENTS = 10_000
const SHUTDOWN_FIELD = /terminationGracePeriodSeconds|lifecycle|Probe|LAMEDUCK|SHUTDOWN/

/**
 * Returns the objects as they reach a cluster: the patched objects of each outermost overlay, and the objects that no
 * kustomization lists.
 */
export function deployedResources(documents: readonly Tree[], repository: Repository): KubernetesResource[] {
  const onlyStdin = repository.targets.every((path) => path === STDIN)
  const files = onlyStdin ? [] : repository.paths.filter((path) => FILE_NAMES.includes(posix.basename(path)))
  // An OpenAPI schema applies to the whole build, whichever kustomization names it.
  const builder = new KustomizeBuilder(
    repository,
    files.some((file) => repository.mayMention(file, 'openapi:')),
  )
  const builds = files.map((overlay) => ({ overlay, resources: builder.build(overlay) }))
  const built = builds
    .filter(({ overlay }) => !builder.included.has(overlay))
    .flatMap(({ overlay, resources }) => resources.map((resource) => ({ ...resource, overlay })))
  const loose = documents.filter(({ at }) => !builder.included.has(at.file))
  return [...loose.flatMap((document) => resourcesIn(document)), ...built]
}

class KustomizeBuilder {
  /** The files that a kustomization lists: manifests, patches and other kustomizations. */
  readonly included = new Set<string>()
  readonly #repository: Repository
  readonly #openapi: boolean
  readonly #built = new Map<string, KubernetesResource[]>()
  readonly #open = new Set<string>()
  #componentsApplied = 0

  constructor(repository: Repository, openapi: boolean) {
    this.#openapi = openapi
    this.#repository = repository
  }

  build(file: string): KubernetesResource[] {
    const resources = this.#built.get(file) ?? this.#apply(file, [])
    this.#built.set(file, resources)
    return resources
  }

  /** Applies one kustomization. For a component, `inherited` holds the objects that its parent has gathered so far. */
  #apply(file: string, inherited: KubernetesResource[]): KubernetesResource[] {
    const [kustomization] = this.#documents(file)
    if (!kustomization || this.#open.has(file)) return inherited
    this.#open.add(file)
    const listed = (...keys: string[]) => keys.flatMap((key) => kustomization.get(key).items())
    const everything = new Tree(kustomization.position)
    let resources = [...inherited, ...listed('bases', 'resources').flatMap((entry) => this.#resources(entry))]
    resources = withGenerated(resources.slice(0, MAX_RESOURCES), kustomization, this.#repository)
    for (const entry of listed('components')) {
      const component = this.#componentsApplied++ < MAX_COMPONENTS ? this.#kustomizationAt(entry) : undefined
      resources = component ? this.#apply(component, resources) : markUnresolved(resources, everything, entry)
    }
    for (const entry of listed('patchesStrategicMerge', 'patches', 'patchesJson6902')) {
      resources = withPatch(resources, entry, this.#contentOf(entry), this.#openapi)
    }
    for (const entry of listed('transformers')) {
      const transformers = this.#contentOf(entry)
      if (transformers.length === 0) resources = markUnresolved(resources, everything, entry)
      for (const each of transformers.filter((one) => one.get('kind').text?.startsWith('Patch'))) {
        resources = withPatch(resources, each, this.#contentOf(each, file), this.#openapi)
      }
    }
    const replacements = listed('replacements').flatMap((each) =>
      each.get('path').exists ? this.#contentOf(each) : each,
    )
    for (const replacement of replacements.flatMap((each) => (each.isList ? each.items() : each))) {
      for (const target of replacement.get('targets').items()) {
        const matters = target
          .get('fieldPaths')
          .items()
          .some(({ text = '' }) => SHUTDOWN_FIELD.test(text))
        if (matters) resources = markUnresolved(resources, target.get('select'), target)
      }
    }
    this.#open.delete(file)
    return withCommonFields(resources, kustomization)
  }

  #resources(entry: Tree): KubernetesResource[] {
    const base = this.#kustomizationAt(entry)
    return base ? this.build(base) : this.#contentOf(entry).flatMap((document) => resourcesIn(document))
  }

  #kustomizationAt({ text, at }: Tree): string | undefined {
    if (text === undefined) return undefined
    const paths = FILE_NAMES.map((name) => posix.join(posix.dirname(at.file), text, name))
    const file = paths.find((path) => this.#repository.has(path))
    if (file === undefined || this.#open.has(file)) return undefined
    this.included.add(file)
    return file
  }

  /** Reads the documents of an entry, which is a path, a document written inline, or a map that holds either. */
  #contentOf(entry: Tree, from = entry.at.file): Tree[] {
    const { text, textAt } = entry.isMap ? entry.get('path').or(entry.get('patch')) : entry
    if (text === undefined) return []
    const path = posix.join(posix.dirname(from), text)
    if (!this.#repository.has(path)) return parseDocuments(text, textAt).items
    this.included.add(path)
    return this.#documents(path)
  }

  /** A file that the user did not ask to check is parsed without reporting its faults. */
  #documents(file: string): Tree[] {
    if (this.#repository.isTarget(file)) return this.#repository.documents(file)
    return parseDocuments(this.#repository.read(file) ?? '', { file, line: 1 }).items
  }
}
