import { posix } from 'node:path'
import { PRELOAD_SPECIFIER } from '../../preload/specifier.js'
import type { Repository } from '../files/repository.js'
import type { WorkloadContainer } from '../workload.js'
import { ImportSearch, SOURCE_FILE } from './imports.js'
import { type EntryPoints, entryPointsOf } from './preload.js'

export type Loaded = 'yes' | 'no' | 'maybe'

/** Any of these files could give Node the preload's flag. */
const MAY_SET_FLAGS =
  /\.sh$|(^|\/)(\.npmrc|\.env[^/]*|Procfile|(nodemon|ecosystem|pm2|process)[^/]*\.(json|ya?ml|[cm]?js))$/

const namesPreload = (text: string) => PRELOAD_SPECIFIER.test(text)
/** A module such as `lameduck/postgres` handles no signal by itself. */
const handlesSignals = (specifier: string) => specifier === 'lameduck' || namesPreload(specifier)

/**
 * Finds out whether an app loads the lameduck that it depends on. A team may install lameduck and then leave out the
 * flag, or use lameduck in only one of a project's programs.
 */
export class LameduckSearch {
  readonly #repository: Repository
  readonly #projects = new Map<string, ImportSearch>()
  readonly #verdicts = new Map<string, Loaded>()
  #mentions: { inSource: boolean; asFlag: boolean } | undefined
  #ownPackages: ReadonlySet<string | undefined> | undefined

  constructor(repository: Repository) {
    this.#repository = repository
  }

  /** The answer is `no` only if the command and the variables are known, and no file that may run loads lameduck. */
  isLoaded({ signalPath, env, moreEnv }: WorkloadContainer, folder: string): Loaded {
    const app = signalPath?.at(-1)
    if (app?.kind !== 'app') return 'maybe'
    const options = env.get('NODE_OPTIONS')
    const entryPoints = entryPointsOf(app.words ?? [], options?.value)
    const key = JSON.stringify([folder, entryPoints])
    const verdict = this.#verdicts.get(key) ?? this.#search(entryPoints, folder)
    this.#verdicts.set(key, verdict)
    return verdict === 'no' && (moreEnv || options?.how === 'unknown') ? 'maybe' : verdict
  }

  #search(entryPoints: EntryPoints, folder: string): Loaded {
    const { packages, isComplete } = this.#importsIn(folder).from(entryPoints)
    if ([...packages].some(handlesSignals)) return 'yes'
    this.#mentions ??= {
      inSource: this.#anyFile(SOURCE_FILE, (text) => text.includes('lameduck')),
      asFlag: this.#anyFile(MAY_SET_FLAGS, namesPreload),
    }
    const hasSource = this.#repository.pathsUnder(folder).some((path) => SOURCE_FILE.test(path))
    return !hasSource || this.#mentions.asFlag || (this.#mentions.inSource && !isComplete) ? 'maybe' : 'no'
  }

  /** Whether any file whose path matches either passes the test or cannot be searched. */
  #anyFile(pattern: RegExp, test: (text: string) => boolean): boolean {
    return this.#repository.paths.some((path) => {
      if (!pattern.test(path)) return false
      const text = this.#repository.peek(path)
      return text === undefined || test(text)
    })
  }

  #importsIn(folder: string): ImportSearch {
    const repository = this.#repository
    const dependencies = repository.documents(posix.join(folder, 'package.json'))[0]?.get('dependencies')
    this.#ownPackages ??= new Set(
      repository.paths
        .filter((path) => posix.basename(path) === 'package.json')
        .map((path) => /"name"\s*:\s*"([^"]*)"/.exec(repository.peek(path) ?? '')?.[1]),
    )
    const isOutside = (name: string) => dependencies?.get(name).exists === true && !this.#ownPackages?.has(name)
    const search = this.#projects.get(folder) ?? new ImportSearch(repository, folder, isOutside)
    this.#projects.set(folder, search)
    return search
  }
}
