import { posix } from 'node:path'
import { foldersUpFrom, type Repository } from '../../files/repository.js'
import { mountedFile } from '../../link/images/files.js'
import { imageName } from '../../link/images/known.js'
import type { Workload, WorkloadContainer } from '../../workload.js'
import type { SourceText } from '../dockerfile.js'

/** The files that a running server sees, as far as the repository shows them. */
export interface ServerFiles {
  read(path: string): SourceText | undefined
  /** Every file can be seen, so a file that is not found does not exist. */
  readonly areAllSeen: boolean
  /** The files are tied to the server only by their names. */
  readonly areGuessed: boolean
}

const DEPENDENCY_LISTS = ['requirements.txt', 'pyproject.toml', 'Pipfile', 'Gemfile']

export function serverFiles(
  { platform, at }: Workload,
  container: WorkloadContainer,
  repository: Repository,
): ServerFiles {
  if (platform === 'systemd') return checkoutFiles(foldersUpFrom(posix.dirname(at.file)), repository)
  const { built, configFiles, image = '', workdir } = container
  return {
    read: (path) =>
      configFiles?.find(({ name }) => name === posix.basename(path)) ??
      (built
        ? built.readFile(path.includes('/') ? path : `./${path}`)
        : mountedFile(path, workdir, container, repository)),
    areAllSeen: built !== undefined || imageName(image).isOfficial,
    areGuessed: false,
  }
}

/** A unit runs a copy of the repository at a place that is not known, so a file is found by the end of its path. */
function checkoutFiles(folders: readonly string[], repository: Repository): ServerFiles {
  const find = (paths: readonly string[]) =>
    paths.flatMap((path) => folders.map((folder) => posix.join(folder, path))).find((file) => repository.has(file))
  return {
    read(path) {
      const parts = path.split('/').slice(-32)
      const file = find(posix.isAbsolute(path) ? parts.map((_, index) => parts.slice(index).join('/')) : [path])
      return file ? { text: repository.read(file) ?? '', at: { file, line: 1 } } : undefined
    },
    areAllSeen: find(DEPENDENCY_LISTS) !== undefined,
    areGuessed: true,
  }
}
