import { isBuiltin } from 'node:module'
import { posix } from 'node:path'
import { PRELOAD_SPECIFIER } from '../../../preload/specifier.js'
import type { Repository } from '../../files/repository.js'
import type { WorkloadContainer } from '../../workload.js'
import { packageIn } from '../images/files.js'
import { entryPointsOf } from '../preload.js'
import { isSource, NodeFiles } from './files.js'
import { type NodeSource, readSource } from './source.js'

export type Loaded = 'yes' | 'no' | 'maybe'

/** Any of these files could give Node the preload's flag. */
const MAY_SET_FLAGS =
  /\.sh$|(^|\/)(\.npmrc|\.env[^/]*|Procfile|(nodemon|ecosystem|pm2|process)[^/]*\.(json|ya?ml|[cm]?js))$/
const DATA_FILE = /\.(json|node|wasm|s?css|svg|html|graphql)$/
/** A bundler may give its output this name, whatever its source is called. */
const BUNDLE = /(^|\/)(dist|build|out)\/index(\.[cm]?js)?$/
const UNREAD: NodeSource = { imports: [], runsMore: true, namesCreateLifecycle: false }

/**
 * Finds out whether an app loads the preload or creates a lifecycle, by following the imports of the file that it runs.
 * A team may install lameduck and then leave out the flag, or use lameduck in only one of a project's programs.
 */
export class LameduckSearch {
  readonly #repository: Repository
  readonly #files: NodeFiles
  readonly #sources = new Map<string, NodeSource>()
  readonly #verdicts = new Map<string, Loaded>()
  #mentions: { inSource: boolean; asFlag: boolean } | undefined
  #ownPackages: ReadonlySet<unknown> | undefined

  constructor(repository: Repository) {
    this.#repository = repository
    this.#files = new NodeFiles(repository)
  }

  /** The answer is `no` only if the command and the variables are known, and no file that may run loads lameduck. */
  isLoaded(container: WorkloadContainer, folder: string): Loaded {
    const app = container.signalPath?.at(-1)
    if (app?.kind !== 'app') return 'maybe'
    const options = container.env.get('NODE_OPTIONS')
    const { modules, script } = entryPointsOf(app.words ?? [], options?.value)
    const byScript = (path: string): Loaded => {
      const files = this.#files.candidatesFor(path, container, folder)
      const [first = 'maybe', ...others] = files.map((file) => this.#byImports(file, folder))
      if (first === 'no' && BUNDLE.test(path)) return 'maybe'
      return others.every((other) => other === first) ? first : 'maybe'
    }
    const verdicts = [
      ...modules.map((each) => (/^[./]/.test(each) ? byScript(each) : this.#isOutside(each, folder) ? 'no' : 'maybe')),
      script ? byScript(script) : 'maybe',
    ]
    if (verdicts.includes('yes')) return 'yes'

    const isSourceMissing = !this.#repository.pathsUnder(folder).some(isSource)
    if (isSourceMissing || container.moreEnv || options?.how === 'unknown') return 'maybe'
    this.#mentions ??= {
      inSource: this.#anyFileMayMatch(isSource, /lameduck/),
      asFlag: this.#anyFileMayMatch((path) => MAY_SET_FLAGS.test(path), PRELOAD_SPECIFIER),
    }
    return this.#mentions.asFlag || (this.#mentions.inSource && verdicts.includes('maybe')) ? 'maybe' : 'no'
  }

  #byImports(entry: string, folder: string): Loaded {
    const key = `${folder}\0${entry}`
    const verdict = this.#verdicts.get(key) ?? this.#follow(entry, folder)
    this.#verdicts.set(key, verdict)
    return verdict
  }

  #follow(entry: string, folder: string): Loaded {
    const files = new Set([entry])
    const packages = new Set<string>()
    let isComplete = true
    let namesCreateLifecycle = false
    for (const file of files) {
      const source = this.#sourceOf(file)
      isComplete &&= !source.runsMore
      namesCreateLifecycle ||= source.namesCreateLifecycle
      for (const specifier of source.imports) {
        if (PRELOAD_SPECIFIER.test(specifier)) return 'yes'
        if (!specifier.startsWith('.')) packages.add(specifier)
        else {
          const imported = this.#files.importedBy(file, specifier)
          for (const path of imported) files.add(path)
          isComplete &&= imported.length > 0 || DATA_FILE.test(specifier)
        }
      }
      if (namesCreateLifecycle && packages.has('lameduck')) return 'yes'
    }
    // An app that imports lameduck for something else may get its lifecycle from a published package.
    if (packages.has('lameduck')) return 'maybe'
    return isComplete && [...packages].every((specifier) => this.#isOutside(specifier, folder)) ? 'no' : 'maybe'
  }

  #sourceOf(file: string): NodeSource {
    const known = this.#sources.get(file)
    if (known) return known
    const text = this.#repository.peek(file)
    const source = text === undefined ? UNREAD : readSource(text, file.endsWith('x'))
    this.#sources.set(file, source)
    return source
  }

  /** Whether a specifier names Node's own module or a published dependency, and no path alias or package of this repository. */
  #isOutside(specifier: string, folder: string): boolean {
    const repository = this.#repository
    this.#ownPackages ??= new Set(
      repository.paths
        .filter((path) => posix.basename(path) === 'package.json')
        .map((path) => packageIn(repository.peek(path)).name),
    )
    const name = specifier.split('/', specifier.startsWith('@') ? 2 : 1).join('/')
    const dependency = repository.documents(posix.join(folder, 'package.json'))[0]?.get('dependencies', name)
    return isBuiltin(specifier) || (dependency?.exists === true && !this.#ownPackages.has(name))
  }

  #anyFileMayMatch(isWanted: (path: string) => boolean, pattern: RegExp): boolean {
    return this.#repository.paths.filter(isWanted).some((path) => {
      const text = this.#repository.peek(path)
      return text === undefined || pattern.test(text)
    })
  }
}
