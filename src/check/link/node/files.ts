import { posix } from 'node:path'
import { groupBy } from '../../collections.js'
import type { Repository } from '../../files/repository.js'
import type { WorkloadContainer } from '../../workload.js'

const SOURCE_FILE = /\.[cm]?[jt]sx?$/
const OUTPUT_FOLDER = /^(dist|build|out)$/
const SOURCE_FOLDER = /^(src|lib|\.|)$/

/** Finds the source files behind the paths in a Node command and in imports. */
export class NodeFiles {
  readonly #repository: Repository
  readonly #byEntryName = new Map<string, Map<string, { path: string }[]>>()
  #byStem: Map<string, string[]> | undefined

  constructor(repository: Repository) {
    this.#repository = repository
  }

  /** Lists the files that a relative import may mean. TypeScript's imports say `.js` for a `.ts` file. */
  importedBy(file: string, specifier: string): string[] {
    this.#byStem ??= groupBy(this.#repository.paths.filter(isSource), stemOf)
    const path = posix.join(posix.dirname(file), specifier)
    return this.#byStem.get(stemOf(path)) ?? this.#byStem.get(posix.join(path, 'index')) ?? []
  }

  /**
   * Lists the files that a script in a command may be. A script that the Dockerfile copies is known, if it is run
   * from the image's working directory. Any other is matched by name to the sources in `folder`, so several may fit.
   */
  candidatesFor(script: string, { built, signalPath }: WorkloadContainer, folder: string): string[] {
    const names = script.split('/')
    if (names.includes('node_modules')) return []
    const output = names.findIndex((name) => OUTPUT_FOLDER.test(name))
    const path = posix.isAbsolute(script) ? script : `./${script}`
    const isTraceable = output < 0 && !signalPath?.at(-1)?.hasOwnWorkdir
    const copied = isTraceable && (built?.readFile(path) ?? built?.readFile(`${path}.js`))
    if (copied && isSource(copied.at.file)) return [copied.at.file]
    // The project may lie in any folder of the image, so the path's first folders are dropped one by one.
    const ends = names.slice(0, output < 0 ? undefined : output + 1).map((_, at) => names.slice(at).join('/'))
    const sources = ends.map((end) => this.#entriesIn(folder).get(entryNameOf(end))).find(Boolean) ?? []
    return sources.map(({ path }) => path)
  }

  /** A compiler may drop the first folder of a source's path, whatever that folder is called. */
  #entriesIn(folder: string): Map<string, { path: string }[]> {
    const known = this.#byEntryName.get(folder)
    if (known) return known
    const entries = this.#repository
      .pathsUnder(folder)
      .filter(isSource)
      .flatMap((path) => {
        const own = posix.relative(folder, path)
        return [own, own.replace(/^[^/]*\//, '')].map((each) => ({ path, name: entryNameOf(each) }))
      })
    const index = groupBy(entries, ({ name }) => name)
    this.#byEntryName.set(folder, index)
    return index
  }
}

/** A script in `bin`, such as Express's `bin/www`, often has no extension. */
export function isSource(path: string): boolean {
  return SOURCE_FILE.test(path) || /(^|\/)bin\/[^./]+$/.test(path)
}

const stemOf = (path: string) => path.replace(SOURCE_FILE, '')

/** Gives a built file and its source one name, as `main` is for `dist/main.js` and `src/main.ts`. */
function entryNameOf(path: string): string {
  return stemOf(path)
    .split('/')
    .filter((name) => !OUTPUT_FOLDER.test(name) && !SOURCE_FOLDER.test(name))
    .join('/')
}
