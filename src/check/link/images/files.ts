import { posix } from 'node:path'
import type { Repository } from '../../files/repository.js'
import type { BuildStage, SourceText } from '../../readers/dockerfile.js'
import type { WorkloadContainer } from '../../workload.js'

const ON_PATH = ['/usr/local/bin', '/usr/bin', '/bin', '/usr/local/sbin', '/usr/sbin']

/**
 * Traces a file in the image back to the repository, through COPY. `contexts` are the folders to try as the build
 * context.
 */
export function fileInImage(
  path: string,
  stage: BuildStage,
  contexts: readonly string[],
  repository: Repository,
): SourceText | undefined {
  // The search is bounded, because stages that copy from one another multiply the paths to try.
  let steps = 2000

  function trace(wanted: string, { copies }: BuildStage): SourceText | undefined {
    for (const { sources, destination, from, heredoc } of copies.toReversed()) {
      if (steps-- < 0) return undefined
      const inside = posix.relative(destination, wanted)
      if (inside.startsWith('..') || from === null) continue
      if (heredoc && inside === '') return heredoc
      for (const origin of sources.map((source) => originOf(source, inside))) {
        const found = from ? trace(posix.resolve('/', origin), from) : inContext(origin)
        if (found) return found
      }
    }
    return undefined
  }

  function inContext(origin: string): SourceText | undefined {
    const file = contexts.map((context) => posix.join(context, origin)).find((each) => repository.has(each))
    return file ? { text: repository.read(file) ?? '', at: { file, line: 1 } } : undefined
  }

  const folders = path.includes('/') ? [stage.workdir] : [stage.workdir, ...stage.path, ...ON_PATH]
  return folders.reduce<SourceText | undefined>(
    (found, folder) => found ?? trace(posix.resolve(folder, path), stage),
    undefined,
  )
}

/** Traces a file in the container back to the repository through a bind mount, which hides the image's own file. */
export function mountedFile(
  path: string,
  workdir: string | undefined,
  { mounts = [] }: WorkloadContainer,
  repository: Repository,
): SourceText | undefined {
  const folders = [
    ...(posix.isAbsolute(path) ? ['/'] : workdir ? [workdir] : []),
    ...(path.includes('/') ? [] : ON_PATH),
  ]
  const deepestFirst = mounts.toSorted((a, b) => b.target.length - a.target.length)
  for (const wanted of folders.map((folder) => posix.resolve('/', folder, path))) {
    const mount = deepestFirst.find(({ target }) => !posix.relative(target, wanted).startsWith('..'))
    const file = mount && posix.join(mount.source, posix.relative(mount.target, wanted))
    if (file && repository.has(file)) return { text: repository.read(file) ?? '', at: { file, line: 1 } }
  }
  return undefined
}

/** Whether a COPY could put one of the system's programs into the image, by itself or with a whole folder. */
export function mayCopyProgram(program: string, { copies }: BuildStage): boolean {
  const isNamed = (path: string) => [program, 'busybox'].includes(posix.basename(path))
  const isTree = (source: string) => /(^|\/)(\.?|bin|usr|out|.*root.*)$|\.t(ar|gz)\b|[*$]/.test(source)
  return copies.some(
    ({ sources, destination }) =>
      [destination, ...sources].some(isNamed) ||
      destination.includes('$') ||
      (ON_PATH.some((folder) => folder.startsWith(destination)) && sources.some(isTree)),
  )
}

function originOf(source: string, inside: string): string {
  const [prefix = '', ...rest] = posix.basename(source).split('*')
  const isNamed = rest.length > 0 ? inside.startsWith(prefix) && inside.endsWith(rest.at(-1) ?? '') : inside === prefix
  return posix.join(isNamed ? posix.dirname(source) : source, inside)
}

/** Parses a package.json. A broken file gives an empty object. */
export function packageIn(text: string | undefined): {
  name?: unknown
  packageManager?: unknown
  scripts?: Record<string, unknown>
} {
  try {
    return JSON.parse(text ?? '') ?? {}
  } catch {
    return {}
  }
}
