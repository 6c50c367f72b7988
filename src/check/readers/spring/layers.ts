import { posix } from 'node:path'
import type { Repository } from '../../files/repository.js'
import type { ConfigFile, WorkloadContainer } from '../../workload.js'
import { layersIn, type PropertyLayer } from './documents.js'
import { mountedAt, mountedByDefault } from './mounted.js'
import { overridesOf } from './overrides.js'
import { activeProfiles, matchesProfiles, profileExpressionOf } from './profiles.js'
import { type SpringFile, type SpringProject, springFile } from './projects.js'
import { type ActiveLayer, Settings } from './settings.js'

const CLOUD_CONFIG = 'spring.cloud.kubernetes.config'
const LOCATIONS = ['spring.config.location', 'spring.config.additional-location', 'spring.config.import']
const OUTSIDE_THE_JAR = /^(file:|\/|(optional:)?configserver:)/

/** Stacks a container's property sources: its project's files, then ConfigMaps, then its own overrides. */
export function springSettings(
  container: WorkloadContainer,
  project: SpringProject | undefined,
  configMap: (name: string) => readonly ConfigFile[],
  repository: Repository,
): Settings {
  const overrides = overridesOf(container)
  const mounted = [...(container.configFiles ?? []), ...mountedByDefault(container, repository)]
  const locations = [...(project?.locations ?? []), mounted.flatMap((file) => springFile(file) ?? [])]
  // Settings in the usual files can name further files, so the stack is built twice.
  const first = stack(locations, overrides, container)
  const filesAt = (location: string): ConfigFile[] => {
    const path = location.replace(/^(optional:)?(\w+:)?/, '')
    const bound = location.includes('classpath:') ? [] : mountedAt(path, container, repository)
    if (path.endsWith('/')) return [...bound, ...mounted].filter((file) => springFile(file))
    if (bound.length > 0) return bound
    const file = project && posix.join(project.folder, 'src/main/resources', path)
    const text = file && /\.(ya?ml|properties)$/.test(file) ? repository.read(file) : undefined
    if (file && text !== undefined) return [{ name: posix.basename(file), text, at: { file, line: 1 } }]
    return mounted.filter(({ name }) => name === posix.basename(path))
  }
  const named = LOCATIONS.flatMap((key) =>
    first.list(key).map((location) => ({ location, at: first.get(key)?.at ?? container.at, files: filesAt(location) })),
  )
  const fetched = cloudConfigMaps(first, project).flatMap((name) => {
    const files = configMap(name)
    return files.flatMap((file) => springFile(file, name) ?? (files.length === 1 ? asPlainFile(file) : []))
  })
  const isPackaged = ({ at }: ConfigFile) => at.file.includes('src/main/resources/')
  const extra = named.map(({ files }) =>
    files.flatMap((file) => {
      const known = springFile(file)
      return !known ? asPlainFile(file) : isPackaged(file) ? [] : known
    }),
  )
  const settings = stack([...locations, ...extra, fetched], overrides, container)
  for (const { unreadable } of settings.layers) if (unreadable?.reason) repository.skip(unreadable)
  const unseen = named.find(({ location, files }) => files.length === 0 && OUTSIDE_THE_JAR.test(location))
  if (!unseen) return settings
  // A source that cannot be seen may set any key that the other sources leave unset, so no default can be relied on.
  return new Settings([{ properties: new Map(), unseen: unseen.at }, ...settings.layers], container.moreEnv)
}

const asPlainFile = (file: ConfigFile): SpringFile => ({ name: file.name, profile: undefined, layers: layersIn(file) })

/** Returns the names of the ConfigMaps that Spring Cloud Kubernetes fetches by itself. */
function cloudConfigMaps(settings: Settings, project: SpringProject | undefined): string[] {
  const enabled = settings.get(`${CLOUD_CONFIG}.enabled`)?.value
  const keys = ['name', ...[0, 1, 2, 3].map((index) => `sources[${index}].name`)]
  const names = keys.flatMap((key) => settings.get(`${CLOUD_CONFIG}.${key}`)?.value ?? [])
  if (enabled === 'false') return []
  if (names.length > 0) return names
  const imports = settings.list('spring.config.import').some((each) => each.endsWith('kubernetes:'))
  return enabled || imports || project?.build.fetchesConfigMaps ? settings.list('spring.application.name') : []
}

function stack(
  locations: readonly (readonly SpringFile[])[],
  overrides: PropertyLayer[],
  { moreEnv }: WorkloadContainer,
): Settings {
  const unconditional = locations
    .flatMap((files) => inOrder(files, []))
    .flatMap((file) => file.layers.filter((layer) => !profileExpressionOf(layer)))
  const mayHide = moreEnv && !new Settings(overrides).get('spring.profiles.active')
  const profiles = mayHide ? undefined : activeProfiles(new Settings([...unconditional, ...overrides], moreEnv))
  const layers = locations
    .flatMap((files) => inOrder(files, profiles))
    .flatMap((file) =>
      file.layers.flatMap((layer): ActiveLayer[] => {
        const expression = profileExpressionOf(layer)
        const applies = expression ? profiles && matchesProfiles(expression, profiles) : true
        const platform = layer.properties.has('spring.config.activate.oncloudplatform')
        const mayNotApply = applies === undefined || platform || (!profiles && file.profile !== undefined)
        return applies === false ? [] : [{ ...layer, mayNotApply }]
      }),
    )
  return new Settings([...layers, ...overrides], moreEnv)
}

/** Within one location, a profile's file overrides the plain file, and a properties file overrides YAML. */
function inOrder(files: readonly SpringFile[], profiles: readonly string[] | undefined): SpringFile[] {
  const rank = ({ profile }: SpringFile) => (profile === undefined ? 0 : profiles ? profiles.indexOf(profile) + 1 : 1)
  const format = ({ name }: SpringFile) => Number(name.endsWith('.properties'))
  return files
    .filter((file) => file.profile === undefined || rank(file) > 0)
    .sort((a, b) => rank(a) - rank(b) || format(a) - format(b))
}
