// Follows a Node command's entry file through its imports. The source is searched as text and never run.
import { isBuiltin } from 'node:module'
import { posix } from 'node:path'
import { groupBy } from '../collections.js'
import type { Repository } from '../files/repository.js'
import type { EntryPoints } from './preload.js'

export const SOURCE_FILE = /\.[cm]?[jt]sx?$/
const OUTPUT_FOLDER = /^(dist|build|out)$/
const SOURCE_FOLDER = /^(src|lib|\.|)$/
const SPECIFIER = /\b(?:from|import|require)\s{0,9}(?:\(\s{0,40})?['"`]([^'"`\s]{1,300})['"`]/g
/** These forms leave nothing to run: a line that is a comment, and an import of types. */
const NOT_RUN = /^[ \t]*(\/\/|\/?\*(?!.*\*\/)).*|^(import|export) type [^'"=]{1,2000}['"].*/gm
/** A computed import, a child process, a thread or a search of a folder can run a file that no import names. */
const RUNS_UNNAMED_FILES =
  /\b(import|require)\(\s{0,40}(?!['"][^'"\n]{1,300}['"]\s{0,40}[,)])\S|\b(child_process|worker_threads|setupPrimary|setupMaster|readdir(Sync)?)\b|['"/-](autoload|globb?y?|require-(all|dir|directory))['"]/
const DATA_FILE = /\.(json|node|wasm|s?css|svg|html|graphql)$/

export interface Imports {
  /** The packages and built-in modules that are imported, by their specifiers. */
  readonly packages: ReadonlySet<string>
  /** This is false if the app may run more of the repository's code than could be followed. */
  readonly isComplete: boolean
}

/** Returns the specifiers that a source file imports or requires. */
function specifiersIn(source: string): string[] {
  return [...source.replace(NOT_RUN, '').matchAll(SPECIFIER)].map(([, specifier]) => specifier as string)
}

/** Follows imports within one project, which is a folder with a package.json. */
export class ImportSearch {
  readonly #repository: Repository
  readonly #isOutsidePackage: (name: string) => boolean
  readonly #byStem: ReadonlyMap<string, string[]>
  readonly #byEntryName: ReadonlyMap<string, string[]>

  constructor(repository: Repository, folder: string, isOutsidePackage: (name: string) => boolean) {
    this.#repository = repository
    this.#isOutsidePackage = isOutsidePackage
    const sources = repository.pathsUnder(folder).filter((path) => SOURCE_FILE.test(path))
    this.#byStem = groupBy(sources, stemOf)
    this.#byEntryName = groupBy(sources, (path) => entryNameOf(posix.relative(folder, path)))
  }

  /** Returns what a command imports, directly or through the project's files. */
  from({ modules, script }: EntryPoints): Imports {
    const isPath = (module: string) => /^[./]/.test(module)
    const entries = [...modules.filter(isPath), script].map((path) => (path ? this.#sourcesOf(path) : []))
    const files = new Set(entries.flat())
    const packages = new Set(modules.filter((module) => !isPath(module)))
    let isComplete = entries.every((sources) => sources.length > 0)
    for (const file of files) {
      const source = this.#repository.peek(file)
      if (source === undefined || RUNS_UNNAMED_FILES.test(source)) isComplete = false
      for (const specifier of specifiersIn(source ?? '')) {
        if (!specifier.startsWith('.')) packages.add(specifier)
        else if (!DATA_FILE.test(specifier)) {
          const imported = this.#resolve(posix.join(posix.dirname(file), specifier))
          for (const path of imported) files.add(path)
          if (imported.length === 0) isComplete = false
        }
      }
    }
    // Any other name is a path alias, or another package of this repository.
    const isOutside = (specifier: string) => isBuiltin(specifier) || this.#isOutsidePackage(packageOf(specifier))
    return { packages, isComplete: isComplete && [...packages].every(isOutside) }
  }

  /** A script's path is one inside the image, where the project may lie in any folder. */
  #sourcesOf(script: string): string[] {
    const names = script.split('/')
    if (names.includes('node_modules')) return []
    const output = names.findIndex((name) => OUTPUT_FOLDER.test(name))
    const starts = names.slice(0, output < 0 ? undefined : output + 1)
    return starts.map((_, at) => this.#byEntryName.get(entryNameOf(names.slice(at).join('/')))).find(Boolean) ?? []
  }

  #resolve(path: string): string[] {
    return this.#byStem.get(stemOf(path)) ?? this.#byStem.get(posix.join(path, 'index')) ?? []
  }
}

const stemOf = (path: string) => path.replace(SOURCE_FILE, '')

/** Gives a built file and its source one name, as `main` is for `dist/main.js` and `src/main.ts`. */
function entryNameOf(path: string): string {
  return stemOf(path)
    .split('/')
    .filter((name) => !OUTPUT_FOLDER.test(name) && !SOURCE_FOLDER.test(name))
    .join('/')
}

function packageOf(specifier: string): string {
  return specifier.split('/', specifier.startsWith('@') ? 2 : 1).join('/')
}
