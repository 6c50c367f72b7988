import { posix } from 'node:path'
import type { Repository } from '../../files/repository.js'
import type { ConfigFile } from '../../workload.js'
import { BUILD_FILES, type Build, Builds } from './build.js'
import { layersIn, type PropertyLayer } from './documents.js'
import { profileExpressionOf } from './profiles.js'
import { Settings } from './settings.js'

const FILE_NAME = /^(application|bootstrap)(-.+)?\.(ya?ml|properties)$/
const PACKAGED = /^(?:(.*)\/)?src\/main\/resources(?:\/config)?$/
const EXTERNAL = /^(?:(.*)\/)?config$/
const NOT_SHIPPED = /(^|\/)src\/(test|it|\w+Test)\//
const SQS_LISTENERS = ['SqsListener', 'SqsMessageListenerContainer']

export interface SpringFile {
  readonly name: string
  readonly profile: string | undefined
  readonly layers: readonly PropertyLayer[]
}

export interface SpringProject {
  readonly folder: string
  /** The names that a workload or an image of this project may have. */
  readonly names: readonly string[]
  readonly build: Build
  /** The project has Spring Cloud AWS's SQS module, and its source does not show that it only sends messages. */
  readonly listensToSqs: boolean
  /** The files by location: bootstrap files, the jar's files, and `config/`. Later locations win. */
  readonly locations: readonly (readonly SpringFile[])[]
}

/**
 * Parses a file, or returns undefined if Spring would not load a file of this name. `application` is a further base
 * name to accept.
 */
export function springFile(file: ConfigFile, application = 'application'): SpringFile | undefined {
  const name = file.name.startsWith(application) ? `application${file.name.slice(application.length)}` : file.name
  const match = FILE_NAME.exec(name)
  return match ? { name, profile: match[2]?.slice(1), layers: layersIn(file) } : undefined
}

export function springProjects(repository: Repository): SpringProject[] {
  const builds = new Builds(repository)
  const found = new Map<string, string[]>()
  const withSource = new Set<string>()
  for (const path of repository.paths) {
    if (NOT_SHIPPED.test(path)) continue
    const source = /^(?:(.*?)\/)?src\/main\//.exec(path)
    if (source) withSource.add(source[1] ?? '.')
    const name = posix.basename(path)
    const parent = posix.dirname(path)
    const match = FILE_NAME.test(name) && (PACKAGED.exec(parent) ?? EXTERNAL.exec(parent))
    if (!match && !BUILD_FILES.includes(name)) continue
    const folder = match ? (match[1] ?? '.') : parent
    if (!found.has(folder)) found.set(folder, [])
    if (match) found.get(folder)?.push(path)
  }
  return [...found].flatMap(([folder, paths]) => {
    // Rails has a config/application.yml too, and a parent of modules has no source.
    if (!withSource.has(folder) && (paths.length === 0 || !builds.of(folder).usesBoot)) return []
    const build = builds.of(folder)
    const locations = locationsOf(paths, repository)
    const layers = locations.flat().flatMap((file) => (file.profile ? [] : file.layers))
    const hasSpringKey = layers.some(({ properties }) =>
      [...properties.keys()].some((key) => /^(spring\.|server\.shutdown$)/.test(key)),
    )
    if (!build.usesBoot && !hasSpringKey && (paths.length === 0 || build.exists)) return []
    // An unreadable file is reported now, because it may hold the project's name, and then no workload would be linked
    // to the project.
    for (const { unreadable } of layers) {
      if (unreadable?.reason && repository.isTarget(unreadable.file)) repository.skip(unreadable)
    }
    const name = new Settings(layers.filter((layer) => !profileExpressionOf(layer) && !layer.unreadable)).get(
      'spring.application.name',
    )
    const names = [name?.value, build.artifact, posix.basename(folder)].filter((each) => each !== undefined)
    return { folder, names, build, locations, listensToSqs: build.usesSqs && mayListenToSqs(folder, repository) }
  })
}

function mayListenToSqs(folder: string, repository: Repository): boolean {
  const main = posix.join(folder, 'src/main')
  const sources = repository.pathsUnder(main).filter((path) => /\.(java|kt|groovy|scala)$/.test(path))
  const listens = (path: string) => SQS_LISTENERS.some((name) => repository.mayMention(path, name))
  return sources.length === 0 || sources.some(listens)
}

function locationsOf(paths: string[], repository: Repository): SpringFile[][] {
  const locations: SpringFile[][] = [[], [], []]
  const depth = (path: string) => path.split('/').length
  for (const file of paths.toSorted((a, b) => depth(a) - depth(b))) {
    const name = posix.basename(file)
    const read = springFile({ name, text: repository.read(file) ?? '', at: { file, line: 1 } })
    if (read) locations[name.startsWith('bootstrap') ? 0 : PACKAGED.test(posix.dirname(file)) ? 1 : 2]?.push(read)
  }
  return locations
}
