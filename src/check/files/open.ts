import { statSync } from 'node:fs'
import { dirname, relative, resolve, sep } from 'node:path'
import ignore from 'ignore'
import { LameduckError } from '../../common/errors.js'
import { Repository, STDIN } from './repository.js'
import { walk } from './walk.js'

export interface Input {
  /** The files and folders to check. With no path and no `stdin`, the working folder is checked. */
  readonly paths?: readonly string[]
  readonly stdin?: Uint8Array | undefined
  readonly cwd?: string
  /** These values files are applied to every Helm chart. */
  readonly values?: readonly string[] | undefined
  /**
   * The patterns are written as in a .gitignore at the root. No workload is looked for in a matching file, but a
   * workload may be linked to it.
   */
  readonly exclude?: readonly string[] | undefined
}

/**
 * Resolves the given paths and finds the root, which is the working folder or else the nearest folder that holds every
 * path.
 */
export function locate({ paths = [], stdin, cwd = process.cwd() }: Input) {
  const given = (paths.length === 0 && !stdin ? ['.'] : paths).map((path) => {
    const full = resolve(cwd, path)
    const stats = statSync(full, { throwIfNoEntry: false })
    if (!stats) throw new LameduckError('LAMEDUCK_NO_SUCH_PATH', `There is no file or folder ${path}.`)
    return { full, folder: stats.isDirectory() ? full : dirname(full) }
  })
  return {
    given,
    root: rootOf(
      given.map(({ folder }) => folder),
      resolve(cwd),
    ),
  }
}

/** A folder is read by itself. A file, or stdin, is linked to the Dockerfiles and sources under the root. */
export function openRepository(input: Input): Repository {
  const { stdin } = input
  const { given, root } = locate(input)
  const fromRoot = (full: string) => relative(root, full).replaceAll(sep, '/') || '.'
  const listings = given.map(({ full, folder }) =>
    full === folder ? walk(root, fromRoot(full)) : { files: [fromRoot(full)], skipped: [] },
  )
  const targets = new Set(listings.flatMap(({ files }) => files))
  const linkable = stdin || given.some(({ full, folder }) => full !== folder) ? walk(root, '.').files : []
  const patterns = (input.exclude ?? []).map((pattern) => pattern.replace(/^(!?)\.\//, '$1/'))
  const excludes = ignore({ ignorecase: false, allowRelativePaths: true }).add(patterns)
  const all = [...new Set([...targets, ...linkable])]
  const excluded = patterns.length > 0 ? all.filter((path) => excludes.ignores(path)) : []
  for (const path of excluded) targets.delete(path)
  const repository = new Repository(root, all, [...(stdin ? [STDIN] : []), ...targets], stdin)
  for (const path of excluded) repository.excluded.add(path)
  for (const each of listings.flatMap(({ skipped }) => skipped)) if (!excludes.ignores(each.file)) repository.skip(each)
  return repository
}

function rootOf(folders: string[], cwd: string): string {
  const holdsAll = (root: string) => folders.every((folder) => relative(root, folder).split(sep)[0] !== '..')
  let root = holdsAll(cwd) ? cwd : (folders[0] as string)
  while (!holdsAll(root) && root !== dirname(root)) root = dirname(root)
  return root
}
