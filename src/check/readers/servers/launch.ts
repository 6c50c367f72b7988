import { type Fact, type SourcePlace, stated, unknown } from '../../fact.js'
import type { Repository } from '../../files/repository.js'
import { splitWords } from '../../shell.js'
import type { Invocation, WorkloadContainer } from '../../workload.js'
import type { SourceText } from '../dockerfile.js'
import type { ServerFiles } from './files.js'

/** A setting's value as it is written, and the name of the flag, variable or key that holds the value. */
export interface ServerSetting {
  readonly name: string
  readonly text: Fact<string>
}

/** A configuration file. The value is `unread` if the file exists or may exist, but cannot be seen. */
export type ServerConfig = SourceText | 'unread' | undefined

const REFERENCE = /^\$(?:(\w+)|\{(\w+)(?::?-([\w./-]*))?\})$/
/** Matches Python's `int(os.getenv("NAME", 5))` and Ruby's `ENV.fetch("NAME") { 5 }`, with nothing more on the line. */
const VARIABLE_OR_DEFAULT =
  /^(?:int\(|Integer\()?(?:os\.getenv|os\.environ\.get|ENV\.fetch)\(["'](\w+)["'](?:, *|\) *\{ *)["']?(\d+)["']?[ )}]*(?:\.to_i)?\s*(?:#|$)/
const COMMENT = /^\s*(#|;|\/\/)/

/** How a container starts a server: its arguments, its variables and the files in its image. */
export class ServerLaunch {
  /** This turns false once a value is read that a condition, a script or an unread variable could change. */
  isCertain = true
  readonly container: WorkloadContainer
  readonly command: Invocation
  readonly #repository: Repository
  readonly #files: ServerFiles

  constructor(container: WorkloadContainer, command: Invocation, files: ServerFiles, repository: Repository) {
    this.container = container
    this.command = command
    this.#files = files
    this.#repository = repository
    if (command.words.some((word) => word.startsWith('$'))) this.isCertain = false
  }

  /** Reads a flag that has any of these names. The last occurrence wins, as it does for every known server. */
  flag(names: readonly string[] = [], { words, at }: Invocation = this.command): ServerSetting | undefined {
    const found = words.flatMap((word, index) => {
      const [name = '', attached] = word.split(/=(.*)/s)
      return names.includes(name) ? [{ name, text: this.#expand(attached ?? words[index + 1] ?? '', at) }] : []
    })
    return found.at(-1)
  }

  variable(names: readonly string[] = []): ServerSetting | undefined {
    const { env, moreEnv, signalPath = [] } = this.container
    const scripts = signalPath.filter(({ kind }) => kind === 'script' || kind === 'shell')
    const isInScript = (name: string) => scripts.some(({ at }) => this.#repository.read(at.file)?.includes(`${name}=`))
    if (names.some((name) => isInScript(name) || (moreEnv && !env.has(name)))) this.isCertain = false
    const name = names.find((each) => env.has(each))
    const text = name && env.get(name)
    return text ? { name, text } : undefined
  }

  /** Reads a flag from a variable that holds further arguments, such as GUNICORN_CMD_ARGS. */
  flagIn(variable: string, names: readonly string[] | undefined): ServerSetting | undefined {
    const written = this.variable([variable])
    if (written?.text.how !== 'stated') return written
    return this.flag(names, { words: splitWords(written.text.value), at: written.text.at })
  }

  /** Returns the file that `named` gives, or else the first of the `usual` files that exists. */
  config(named: Fact<string> | undefined, ...usual: string[]): ServerConfig {
    if (this.#files.areGuessed) this.isCertain = false
    if (named) return (named.value && this.#files.read(named.value)) || 'unread'
    return usual.map((path) => this.#files.read(path)).find(Boolean) ?? (this.#files.areAllSeen ? undefined : 'unread')
  }

  /**
   * Searches for a setting that may be in any of many files. It is only a guess that the image holds the files that are
   * found.
   */
  search(paths: RegExp, mark: RegExp): ServerConfig[] {
    const { configFiles = [], project } = this.container
    const isOwn = (path: string) => !project || project.folder === '.' || path.startsWith(`${project.folder}/`)
    const marked = (text: string) => text.split('\n').some((line) => mark.test(line) && !COMMENT.test(line))
    const mounted = configFiles.filter(({ text }) => marked(text))
    if (mounted.length > 0) return mounted
    this.isCertain = false
    if (!this.#files.areAllSeen) return ['unread']
    // A stock image gets its files from a volume, which may lie anywhere in the repository.
    return this.#repository.paths.flatMap((file) => {
      const text = paths.test(file) && isOwn(file) && this.#repository.read(file, mark)
      return text && marked(text) ? { text, at: { file, line: 1 } } : []
    })
  }

  /** Reads each line of the file that sets `key`. The file is never run, so anything but a plain value is unknown. */
  entries(config: ServerConfig, key = ''): ServerSetting[] {
    if (config === 'unread') return [{ name: key, text: unknown('its configuration file was not found') }]
    const setting = new RegExp(`(?<![\\w-])${key}["']?(?:\\s*[=:(]|\\s)\\s*(?:["']?(\\w+)["']?\\s*(?:[,;)}#]|//|$))?`)
    return (config?.text.split('\n') ?? []).flatMap((line, index) => {
      const match = COMMENT.test(line) ? null : setting.exec(line.slice(0, 2000))
      if (!match || !config) return []
      // An indented line may be in a branch, or in the section of another environment.
      if (match.index > 1 || /^\s/.test(line)) this.isCertain = false
      const at = { file: config.at.file, line: config.at.line + index }
      if (match[1]) return [{ name: key, text: stated(match[1], at) }]
      const [, name, fallback] = VARIABLE_OR_DEFAULT.exec(line.slice(match.index + match[0].length, 2000)) ?? []
      return [
        { name: key, text: name ? this.#expand(`\${${name}:-${fallback}}`, at) : unknown(`${key} is computed`, at) },
      ]
    })
  }

  entry(config: ServerConfig, key: string | undefined): ServerSetting | undefined {
    const [first, ...others] = this.entries(config, key)
    if (!first || others.every(({ text }) => text.value === first.text.value)) return first
    return { ...first, text: unknown(`${key} is set more than once`, first.text.at) }
  }

  #expand(word: string, at: SourcePlace): Fact<string> {
    if (!word.includes('$')) return stated(word, at)
    this.isCertain = false
    const [, bare, braced, fallback] = REFERENCE.exec(word) ?? []
    const variable = this.container.env.get(bare ?? braced ?? '')
    return variable ?? (fallback && !this.container.moreEnv ? stated(fallback, at) : unknown('a variable sets it', at))
  }
}
