import { posix } from 'node:path'
import { describePlace, type SourcePlace } from '../../fact.js'
import type { Repository } from '../../files/repository.js'
import type { Tree } from '../../files/tree.js'

export interface ComposeService {
  readonly name: string
  /** The definitions that are merged, from the service that this one extends to the last override. */
  readonly layers: readonly Tree[]
  readonly at: SourcePlace
  /** Another service waits for this service to exit. */
  readonly awaited: boolean
}

const TOP_LEVEL = /^(version|name|services|networks|volumes|secrets|configs|include|models|x-.*)$/
const DEFAULT_FILES = ['compose.yaml', 'compose.yml', 'docker-compose.yaml', 'docker-compose.yml']
const SHUTDOWN_KEYS = 'image build command entrypoint environment env_file init stop_grace_period stop_signal'.split(
  ' ',
)

/** Finds the services, and the layers that Compose would merge into each. */
export function composeServices(documents: readonly Tree[], repository: Repository): ComposeService[] {
  const indexes = new Map<Tree, Map<string, Tree>>()
  function servicesOf(document: Tree | undefined): Map<string, Tree> {
    if (!document) return new Map()
    const services =
      indexes.get(document) ??
      new Map(
        document
          .get('services')
          .entries()
          .filter(([, each]) => each.isMap),
      )
    indexes.set(document, services)
    return services
  }
  const load = (path: string | undefined) => (path && repository.has(path) ? repository.documents(path)[0] : undefined)

  function layersOf(service: Tree | undefined, document: Tree | undefined, depth = 0): Tree[] {
    if (!service || depth > 16) return []
    const parent = service.get('extends')
    const file = parent.get('file').text
    const home = file ? load(posix.join(service.at.file, '..', file)) : document
    const name = parent.text ?? parent.get('service').text
    return [...(name ? layersOf(servicesOf(home).get(name), home, depth + 1) : []), service]
  }

  const found = documents.filter(isCompose).flatMap((document) => {
    const { file } = document.at
    const own = [...servicesOf(document)]
    const baseFile = basesOf(file).find((path) => path !== file && repository.has(path))
    const isPartial = own.some(([, each]) => !isRunnable(each) && !each.get('extends').exists)
    const isOverride = /\.override\.ya?ml$/.test(file)
    const base = isPartial || isOverride ? load(baseFile) : undefined
    const overrides = ['yaml', 'yml'].map((extension) => load(file.replace(/ya?ml$/, `override.${extension}`)))
    const override = overrides.find((each) => each && each !== document)
    const awaited = new Set(own.flatMap(([, each]) => awaitedBy(each)))
    return own.flatMap(([name, service]): ComposeService[] => {
      const under = layersOf(servicesOf(base).get(name), base)
      if (under.length > 0 && (isOverride || !SHUTDOWN_KEYS.some((key) => service.get(key).exists))) return []
      const layers = [...under, ...layersOf(service, document), ...layersOf(servicesOf(override).get(name), override)]
      const runs = layers.some(isRunnable) || service.get('extends').exists
      return runs ? [{ name, layers, at: service.at, awaited: awaited.has(name) }] : []
    })
  })
  // A file of templates for `extends` is never started itself.
  const extended = new Set(
    found
      .flatMap(({ layers, at }) =>
        layers.filter((each, index) => each.at.file !== at.file && layers[index + 1]?.get('extends', 'file').exists),
      )
      .map((each) => describePlace(each.at)),
  )
  return found.filter(({ at }) => !extended.has(describePlace(at)) || DEFAULT_FILES.includes(posix.basename(at.file)))
}

function isCompose(document: Tree): boolean {
  if (!document.get('services').isMap) return false
  const name = posix.basename(document.at.file)
  if (/compose/i.test(name)) return true
  return !/^(values\b|azure\.|\.lando)/.test(name) && document.entries().every(([key]) => TOP_LEVEL.test(key))
}

function isRunnable(service: Tree): boolean {
  return service.get('image').text !== undefined || service.get('build').exists
}

/** `stack.prod.yml` may be laid over `stack.yml`, and any file over the folder's default one. */
function basesOf(file: string): string[] {
  const stem = posix.basename(file).replace(/[.-][^.-]+\.ya?ml$/, '')
  return [`${stem}.yaml`, `${stem}.yml`, ...DEFAULT_FILES].map((name) => posix.join(file, '..', name))
}

function awaitedBy(service: Tree): string[] {
  const waits = service.get('depends_on').entries()
  return waits
    .filter(([, wait]) => wait.get('condition').text === 'service_completed_successfully')
    .map(([name]) => name)
}
