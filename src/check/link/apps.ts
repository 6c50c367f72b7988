import { posix } from 'node:path'
import { groupBy } from '../collections.js'
import { unknown } from '../fact.js'
import type { Repository } from '../files/repository.js'
import type { Tree } from '../files/tree.js'
import { configMapFiles } from '../readers/kubernetes/index.js'
import { nodeApp, runsNode } from '../readers/node-app.js'
import { serverApp } from '../readers/servers/app.js'
import { springApp } from '../readers/spring/app.js'
import { springSettings } from '../readers/spring/layers.js'
import type { App, ConfigFile, Hop, Workload, WorkloadContainer } from '../workload.js'
import { NearestByName } from './nearest.js'
import { LameduckSearch } from './node/lameduck-search.js'
import { preloadPlace } from './preload.js'
import { SpringSources, showsSpring } from './spring-sources.js'

/** Sets each container's `app`, where its source or its settings show one. */
export function linkApps(workloads: readonly Workload[], documents: readonly Tree[], repository: Repository): void {
  const sources = new SpringSources(repository)
  const lameduckSearch = new LameduckSearch(repository)
  const configMaps = indexConfigMaps(documents)

  function springAppOf(workload: Workload, container: WorkloadContainer): App | undefined {
    const source = sources.of(workload, container)
    if (!source && !showsSpring(container)) return undefined
    const folder = posix.dirname(workload.at.file)
    const configMap = (name: string) => (workload.platform === 'kubernetes' && configMaps.nearest(name, folder)) || []
    const settings = springSettings(container, source?.project, configMap, repository)
    const certain = (source?.certain ?? true) && !springMayBeOverridden(container, repository)
    return springApp(settings, source?.project, certain)
  }

  function appOf(workload: Workload, container: WorkloadContainer): App | undefined {
    const node = nodeApp(workload, container, repository, lameduckSearch)
    // A Node app has a timeout only if it uses lameduck, and then lameduck's timeout counts, whichever server starts
    // the app.
    const server = node?.shutdown ? undefined : serverApp(workload, container, repository)
    if (server) return { ...node, ...server }
    if (!node) return runsNode(container) ? undefined : springAppOf(workload, container)
    // A unit's EnvironmentFile is not read, and overrides the unit's other variables.
    return workload.platform === 'systemd' && container.moreEnv ? { ...node, certain: false } : node
  }

  for (const workload of workloads) {
    for (const container of workload.containers) {
      container.env = withoutPlaceholders(container.env)
      container.preloadedAt = preloadPlace(container)
      const app = appOf(workload, container)
      if (app) container.app = app
    }
  }
}

/**
 * Marks a variable unknown if its value holds a placeholder of a template engine or a CI system. Spring resolves `${…}`
 * itself and lameduck does not, so in lameduck's variables a `$` is a placeholder too.
 */
function withoutPlaceholders(env: WorkloadContainer['env']): WorkloadContainer['env'] {
  const isPlaceholder = (name: string, value = '') =>
    /\{\{|<%|#\{|__\w+__|@\w+@/.test(value) || (name.startsWith('LAMEDUCK_') && value.includes('$'))
  return new Map(
    [...env].map(([name, fact]) => [
      name,
      isPlaceholder(name, fact.value) ? unknown('filled in later', fact.at) : fact,
    ]),
  )
}

/** Whether an unread variable or an entrypoint script could override the Spring settings that were read. */
function springMayBeOverridden({ moreEnv, signalPath = [] }: WorkloadContainer, repository: Repository): boolean {
  const setsFlags = ({ kind, at }: Hop) =>
    kind === 'script' && /spring[._]|server[._]shutdown/i.test(repository.read(at.file) ?? '')
  return moreEnv !== undefined || signalPath.some(setsFlags)
}

function indexConfigMaps(documents: readonly Tree[]): NearestByName<ConfigFile[]> {
  const index = new NearestByName<ConfigFile[]>()
  for (const files of groupBy(configMapFiles(documents), ({ at, configMap }) => `${at.file}\0${configMap}`).values()) {
    const [first] = files
    if (first) index.add(first.configMap, posix.dirname(first.at.file), files)
  }
  return index
}
