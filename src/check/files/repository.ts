import { closeSync, openSync, readFileSync, readSync, statSync } from 'node:fs'
import { basename, join, posix } from 'node:path'
import { legacyHookDecode } from '@exodus/bytes/encoding-lite.js'
import type { Skipped } from '../result.js'
import { parseDocuments } from './documents.js'
import type { Tree } from './tree.js'

export const STDIN = '<stdin>'
export const MAX_FILE_BYTES = 2 * 1024 * 1024
/** Standard input has a higher limit, because it may carry a whole cluster's rendered manifests. */
export const MAX_STDIN_BYTES = 16 * 1024 * 1024

/** The files that the check may read. No other file is read, and no file is run. */
export class Repository {
  /** Every file, as a path from the root. A workload may be linked to any of these files. */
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
  readonly #documents = new Map<string, Tree[]>()
  readonly #pathsByFolder = new Map<string, string[]>()
  readonly #reported = new Set<string>()

  constructor(root: string, paths: readonly string[], targets: readonly string[], stdin?: Uint8Array) {
    this.#root = root
    this.paths = paths
    this.targets = targets
    this.#paths = new Set(paths)
    this.#targets = new Set(targets)
    this.#stdin = stdin
    for (const path of paths) {
      for (const folder of foldersUpFrom(posix.dirname(path))) {
        const known = this.#pathsByFolder.get(folder)
        if (known) known.push(path)
        else this.#pathsByFolder.set(folder, [path])
      }
    }
  }

  /** The root folder's own name, which is often also the name of the image that is built from it. */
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

  /**
   * Lists the files in a folder, at any depth. Filtering `paths` for each workload instead would take quadratic time.
   */
  pathsUnder(folder: string): readonly string[] {
    return this.#pathsByFolder.get(folder) ?? []
  }

  isTarget(path: string): boolean {
    return this.#targets.has(path)
  }

  /**
   * Returns a file's text, with `\n` for line ends, or undefined if the file is missing or had to be skipped. With
   * `mark`, a file that does not match that pattern also gives undefined, and is not listed as skipped even if it is
   * too large.
   */
  read(path: string, mark?: RegExp): string | undefined {
    const bytes = path === STDIN ? this.#stdin : this.has(path) ? this.#bytesOf(path, mark) : undefined
    const text = bytes && decodeText(bytes)
    return text && mark?.test(text) === false ? undefined : text
  }

  /** Returns a file's text, or undefined if it cannot be searched. The file is never listed in `skipped`. */
  peek(path: string): string | undefined {
    try {
      const file = join(this.#root, path)
      return statSync(file).size > MAX_FILE_BYTES ? undefined : decodeText(readFileSync(file))
    } catch {
      return undefined
    }
  }

  /** Whether a file holds the word or cannot be searched. */
  mayMention(path: string, word: string): boolean {
    return this.peek(path)?.includes(word) ?? true
  }

  /** Parses a YAML or JSON file. A document that cannot be read is listed in `skipped`, once. */
  documents(path: string, text?: string): Tree[] {
    const known = this.#documents.get(path)
    if (known) return known
    // A chart's templates are judged as Helm renders them.
    const options = { allowMarks: this.#chartOf(path) === undefined, isWholeFile: true }
    const { items, skipped } = parseDocuments(text ?? this.read(path) ?? '', { file: path, line: 1 }, options)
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
      if (statSync(file).size <= MAX_FILE_BYTES) return readFileSync(file)
      if (mark?.test(decodeText(startOf(file))) === false) return undefined
      return skip('too-large', `it is larger than ${MAX_FILE_BYTES / 2 ** 20} MiB`)
    } catch (error) {
      return skip('broken', `it cannot be read (${(error as NodeJS.ErrnoException).code})`)
    }
  }

  #chartOf(path: string): string | undefined {
    return foldersUpFrom(posix.dirname(path)).find((folder) => this.has(posix.join(folder, 'Chart.yaml')))
  }

  #howToRender(path: string): string {
    const chart = this.#chartOf(path)
    const render = chart ? `helm template ${quotePath(chart)}` : '<your render command>'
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

/**
 * Decodes a file, with `\n` for line ends. The encoding is UTF-8, unless a byte order mark says UTF-16, as PowerShell's
 * does.
 */
export function decodeText(bytes: Uint8Array): string {
  return legacyHookDecode(bytes, 'utf-8').replace(/\r\n?/g, '\n')
}

/** Lists a folder and each of its parents, ending with the root. */
export function foldersUpFrom(folder: string): string[] {
  const parent = posix.dirname(folder)
  return parent === folder ? [folder] : [folder, ...foldersUpFrom(parent)]
}

/** Spells a path from the root so that it can be pasted into a shell command. */
export function quotePath(path: string): string {
  if (path === '.') return path
  return /^[\w./-]+$/.test(path) ? `./${path}` : `./'${path.replaceAll("'", `'\\''`)}'`
}
