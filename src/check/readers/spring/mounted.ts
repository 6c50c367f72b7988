import { posix } from 'node:path'
import type { Repository } from '../../files/repository.js'
import type { ConfigFile, WorkloadContainer } from '../../workload.js'

const SETTINGS_FILE = /\.(ya?ml|properties)$/

/** Lists the settings files that a bind mount puts at a location, which is a file or a folder in the container. */
export function mountedAt(location: string, { mounts = [] }: WorkloadContainer, repository: Repository): ConfigFile[] {
  const wanted = posix.resolve('/', location)
  const isFolder = !SETTINGS_FILE.test(wanted)
  return mounts.flatMap(({ source, target }) => {
    const read = (file: string, name: string) => {
      const text = SETTINGS_FILE.test(name) ? repository.read(file) : undefined
      return text === undefined ? [] : [{ name, text, at: { file, line: 1 } }]
    }
    if (isFolder && posix.dirname(target) === wanted) return read(source, posix.basename(target))
    if (!`${wanted}/`.startsWith(`${target}/`)) return []
    const path = posix.join(source, wanted.slice(target.length))
    if (!isFolder) return read(path, posix.basename(wanted))
    return repository.paths.flatMap((file) => (posix.dirname(file) === path ? read(file, posix.basename(file)) : []))
  })
}

/**
 * Spring looks in its working folder and in `config/` there. The working folder is not known, so every folder named
 * `config` counts, as does every file that is mounted by itself.
 */
export function mountedByDefault(container: WorkloadContainer, repository: Repository): ConfigFile[] {
  const targets = (container.mounts ?? []).map(({ target }) => target)
  return targets
    .filter((target) => posix.basename(target) === 'config' || SETTINGS_FILE.test(target))
    .flatMap((target) => mountedAt(target, container, repository))
}
