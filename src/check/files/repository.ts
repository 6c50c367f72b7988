import { closeSync, openSync, readFileSync, readSync, statSync } from 'node:fs'
import { basename, join, posix } from 'node:path'
import type { Skipped } from '../result.js'
import { parseDocuments } from './documents.js'
import { foldersUpFrom } from './folders.js'
import type { Item } from './item.js'
import { decodeText } from './text.js'

export const STDIN = '<stdin>'
export const LARGEST_FILE = 2 * 1024 * 1024
/** A whole cluster's rendered manifests come this way. */
export const LARGEST_STDIN = 16 * 1024 * 1024

/** The files that may be read. Nothing outside them is, and nothing is run. */
export class Repository {
  /** Every file, as a path from the root. They may all be linked to. */
  readonly paths: readonly string[]
  /** The files in which to look for workloads. */
  readonly targets: readonly string[]
  readonly skipped: Skipped[] = []
  /** The files that the user has asked to leave out. None of them is a target. */
  readonly excluded = new Set<string>()
  readonly #root: string
  readonly #paths: ReadonlySet<string>
  readonly #targets: ReadonlySet<string>
  readonly #stdin: Uint8Array | undefined
  readonly #documents = new Map<string, Item[]>()
  readonly #reported = new Set<string>()

  constructor(root: string, paths: readonly string[], targets: readonly string[], stdin?: Uint8Array) {
    this.#root = root
    this.paths = paths
    this.targets = targets
    this.#paths = new Set(paths)
    this.#targets = new Set(targets)
    this.#stdin = stdin
  }

  /** The root folder's own name, which often is its image's too. */
  get name(): string {
    return basename(this.#root)
  }

  /** The full path of the root folder. */
  get root(): string {
    return this.#root
  }

  has(path: string): boolean {
    return this.#paths.has(path)
  }

  isTarget(path: string): boolean {
    return this.#targets.has(path)
  }

  /**
   * The text, with `\n` for line ends. Undefined if there is no such file, or if it had to be skipped. With `mark`, a
   * file that does not show it is passed over in silence, even one that is too large.
   */
  read(path: string, mark?: RegExp): string | undefined {
    const bytes = path === STDIN ? this.#stdin : this.has(path) ? this.#bytesOf(path, mark) : undefined
    const text = bytes && decodeText(bytes)
    return text && mark?.test(text) === false ? undefined : text
  }

  /** Whether a file holds this word, or cannot be searched. It is never noted in `skipped`. */
  mayMention(path: string, word: string): boolean {
    try {
      const file = join(this.#root, path)
      return statSync(file).size > LARGEST_FILE || decodeText(readFileSync(file)).includes(word)
    } catch {
      return true
    }
  }

  /** The documents of a YAML or JSON file. What cannot be read is noted in `skipped`, once. */
  documents(path: string, text?: string): Item[] {
    const known = this.#documents.get(path)
    if (known) return known
    // A chart's templates are judged as Helm renders them.
    const allowMarks = this.#chartOf(path) === undefined
    const { items, skipped } = parseDocuments(text ?? this.read(path) ?? '', { file: path, line: 1 }, { allowMarks })
    for (const each of skipped)
      this.skip(each.kind === 'template' ? { ...each, reason: this.#howToRender(path) } : each)
    this.#documents.set(path, items)
    return items
  }

  skip(problem: Skipped): void {
    const identity = `${problem.file} ${problem.kind} ${problem.kind === 'template' ? '' : problem.line}`
    if (!this.#reported.has(identity)) this.skipped.push(problem)
    this.#reported.add(identity)
  }

  #bytesOf(path: string, mark: RegExp | undefined): Uint8Array | undefined {
    const skip = (kind: Skipped['kind'], reason: string) => void this.skip({ kind, file: path, line: 1, reason })
    try {
      const file = join(this.#root, path)
      if (statSync(file).size <= LARGEST_FILE) return readFileSync(file)
      if (mark?.test(decodeText(startOf(file))) === false) return undefined
      return skip('too-large', `it is larger than ${LARGEST_FILE / 2 ** 20} MiB`)
    } catch (error) {
      return skip('broken', `it cannot be read (${(error as NodeJS.ErrnoException).code})`)
    }
  }

  #chartOf(path: string): string | undefined {
    return foldersUpFrom(posix.dirname(path)).find((folder) => this.has(posix.join(folder, 'Chart.yaml')))
  }

  #howToRender(path: string): string {
    const chart = this.#chartOf(path)
    const quoted = chart && (/^[\w./-]+$/.test(chart) ? chart : `'${chart.replaceAll("'", `'\\''`)}'`)
    const render = quoted ? `helm template ${chart === '.' ? '.' : `./${quoted}`}` : '<your render command>'
    return `it is an unrendered template. Check it with: ${render} | lameduck check -`
  }
}

function startOf(file: string): Uint8Array {
  const start = Buffer.alloc(64 * 1024)
  const descriptor = openSync(file, 'r')
  try {
    return start.subarray(0, readSync(descriptor, start))
  } finally {
    closeSync(descriptor)
  }
}
