import { posix } from 'node:path'
import type { SourcePlace } from '../../fact.js'
import type { Repository } from '../../files/repository.js'
import type { ImageSource, ImageSources } from './lookup.js'

const DIRECTIVE = /(?:#|\/\/)\s*lameduck-source\b[:\s]*(\S*)/
const COMMENT_LINE = /^\s*(#|\/\/)/

/** Reads the `lameduck-source` comments, with which a user names the Dockerfile or the folder that a container is built from. */
export class SourceComments {
  readonly #repository: Repository
  readonly #candidates: ImageSources
  readonly #lines = new Map<string, string[]>()

  constructor(repository: Repository, imageSources: ImageSources) {
    this.#repository = repository
    this.#candidates = imageSources
  }

  /**
   * Returns the source that a comment on or right above this line names. A path that leads nowhere is listed in
   * `skipped`.
   */
  at({ file, line }: SourcePlace): ImageSource | undefined {
    const lines = this.#lines.get(file) ?? this.#repository.read(file, DIRECTIVE)?.split('\n') ?? []
    this.#lines.set(file, lines)
    for (let number = line; number === line || COMMENT_LINE.test(lines[number - 1] ?? ''); number--) {
      const path = DIRECTIVE.exec(lines[number - 1] ?? '')?.[1]
      if (path === undefined) continue
      const found = path ? this.#candidates.at(posix.join(file, '..', path).replace(/\/$/, '')) : undefined
      const reason =
        'its lameduck-source comment names no Dockerfile or folder here. Give a path from this file’s folder'
      if (!found) this.#repository.skip({ kind: 'broken', file, line: number, reason })
      return found
    }
    return undefined
  }
}
