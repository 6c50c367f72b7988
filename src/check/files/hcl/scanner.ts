import { LineCounter } from 'yaml'
import type { Skipped } from '../../result.js'
import type { SourcePosition } from '../tree.js'

const MAX_DEPTH = 200
const SPACE = /[ \t\r]+|(?:#|\/\/)[^\n]*|\/\*[\s\S]*?\*\//y
const LINE_BREAK = /\n/y

/** A parse error. Its reason never quotes the text, which may hold a secret. */
export class HclError extends Error {
  readonly skipped: Skipped

  constructor(skipped: Skipped) {
    super(skipped.reason)
    this.skipped = skipped
  }
}

/** A cursor in HCL text. The cursor only moves forward, so parsing takes linear time. Every pattern must be sticky. */
export class Scanner {
  readonly #text: string
  readonly #start: SourcePosition
  readonly #lines = new LineCounter()
  #offset = 0
  #depth = 0
  #skipsLines = false

  /** Positions have columns only if `start` has one. */
  constructor(text: string, start: SourcePosition) {
    this.#text = text
    this.#start = start
    this.#lines.addNewLine(0)
    for (const { index } of text.matchAll(/\n/g)) if (index + 1 < text.length) this.#lines.addNewLine(index + 1)
  }

  get at(): SourcePosition {
    const { file, line: firstLine, column } = this.#start
    const { line, col } = this.#lines.linePos(this.#offset)
    return { file, line: firstLine - 1 + line, column: column && (line === 1 ? column - 1 + col : col) }
  }

  /** Consumes a match at the cursor without skipping space or comments, which inside a string are text. */
  takeRaw(pattern: RegExp | string): string | undefined {
    const text = this.#match(pattern)
    this.#offset += text?.length ?? 0
    return text
  }

  /** Moves to the next token, and gives its place. */
  next(skipsLines = this.#skipsLines): SourcePosition {
    this.#skipSpace(skipsLines)
    return this.at
  }

  sees(token: RegExp | string): boolean {
    this.#skipSpace(this.#skipsLines)
    return this.#match(token) !== undefined
  }

  take(token: RegExp | string): string | undefined {
    this.#skipSpace(this.#skipsLines)
    return this.takeRaw(token)
  }

  expect(token: RegExp | string): string {
    return this.take(token) ?? this.fail()
  }

  /** Parses one level deeper. A line break ends an item of a block or an object, and is space in other brackets. */
  nested<Result>(parse: () => Result, skipsLines = this.#skipsLines): Result {
    if (++this.#depth > MAX_DEPTH) this.fail('too-large', `it nests more than ${MAX_DEPTH} levels deep`)
    const outer = this.#skipsLines
    this.#skipsLines = skipsLines
    const result = parse()
    this.#skipsLines = outer
    this.#depth--
    return result
  }

  fail(kind: Skipped['kind'] = 'broken', reason = 'it cannot be parsed as HCL'): never {
    const { file, line } = this.at
    throw new HclError({ file, line, kind, reason })
  }

  #skipSpace(skipsLines: boolean): void {
    while (this.takeRaw(SPACE) ?? (skipsLines && this.takeRaw(LINE_BREAK)));
    // An unclosed comment fails at once. If it were read as two operators, each such comment would be searched to the
    // end of the text.
    if (this.#match('/*')) this.fail()
  }

  #match(pattern: RegExp | string): string | undefined {
    if (typeof pattern === 'string') return this.#text.startsWith(pattern, this.#offset) ? pattern : undefined
    pattern.lastIndex = this.#offset
    return pattern.exec(this.#text)?.[0]
  }
}
