import type { SourcePlace } from '../../fact.js'
import type { Tree } from '../../files/tree.js'
import { alignLines } from './align.js'

export interface Template {
  readonly file: string
  readonly lines: readonly string[]
  /** The values files that `.Values` may have come from, with the overriding file first. */
  readonly values: readonly Tree[]
}

const VALUES_PATH = /\.Values((?:\.\w+)+)/g
const RELATIVE_PATH = /[\s({](\.(?:[a-z]\w*(?:\.\w+)*)?)(?=[\s)}|])/g
const WRITES_BLOCK = /\{\{.*\b(toYaml|include|template|tpl|range)\b/
/** An object and a container are shown where the template declares them, whatever gives them their names. */
const DECLARATION = /^[\s-]*(kind|name):/

/**
 * Moves each place in a rendered document to the template's line, or to the values file if the line has a value from
 * there. `lines` is the document's text. A values file is named only if it holds the value that was rendered.
 */
export function traceDocument(document: Tree, lines: readonly string[], { file, ...template }: Template): Tree {
  const firstLine = document.at.line
  const origins = alignLines(lines, template.lines)
  const rowOf = (item: Tree) => item.at.line - firstLine
  const fromValues = new Map<number, SourcePlace>()

  /**
   * A row is a line of the output, and its origin is the template line that wrote it. Returns the template's lines from
   * the nearest origin at or before this row up to the next origin.
   */
  function spanOf(row: number): number[] {
    let before = row
    let after = row + 1
    while (before > 0 && origins[before] === undefined) before--
    while (after < origins.length && origins[after] === undefined) after++
    const start = origins[before] ?? 0
    return Array.from({ length: (origins[after] ?? template.lines.length) - start }, (_, index) => start + index)
  }

  function valuesAt(index: number): Tree[] {
    return pathsAt(template.lines, index)
      .flatMap((path) => template.values.map((values) => values.get(...path)))
      .filter(({ exists }) => exists)
  }

  /** `sources` are the values that `toYaml` may have written as this item. */
  function visit(item: Tree, sources: readonly Tree[]): void {
    const row = rowOf(item)
    const origin = origins[row]
    const line = lines[row] ?? ''
    const source =
      origin === undefined
        ? (sources.find((each) => contains(each, item)) ?? sources.find(({ isMap }) => isMap))
        : valuesAt(origin).find(({ text }) => !DECLARATION.test(line) && hasWord(line, text))
    if (source && !fromValues.has(row)) fromValues.set(row, source.at)
    if (!item.isMap && !item.isList) return
    const inner = origin === undefined ? sources : spanOf(row).flatMap(valuesAt)
    for (const [key, child] of item.entries()) {
      visit(
        child,
        inner.map((each) => each.get(key)).filter(({ exists }) => exists),
      )
    }
    const members = inner.flatMap((each) => each.items())
    for (const child of item.items()) {
      visit(
        child,
        members.filter((each) => contains(each, child)),
      )
    }
  }

  function templateLineOf(row: number): number {
    if (origins[row] !== undefined) return origins[row] + 1
    const span = spanOf(row)
    return (span.find((index) => WRITES_BLOCK.test(template.lines[index] ?? '')) ?? span[0] ?? 0) + 1
  }

  if (template.values.length > 0) visit(document, [])
  return document.relocate((line) => {
    const row = Math.max(line - firstLine, 0)
    return fromValues.get(row) ?? { file, line: templateLineOf(row) }
  })
}

/** Lists the paths under `.Values` that a line names, directly or through the nearest `with` above it. */
function pathsAt(lines: readonly string[], index: number): string[][] {
  const line = lines[index] ?? ''
  if (!line.includes('{{')) return []
  const keysOf = (path = '') => path.split('.').filter(Boolean)
  const absolute = (text: string) => [...text.matchAll(VALUES_PATH)].map(([, path]) => keysOf(path))
  const relative = [...line.matchAll(RELATIVE_PATH)].map(([, path]) => keysOf(path))
  const scope = relative.length > 0 ? lines.findLast((each, at) => at <= index && /\{\{-?\s*with\b/.test(each)) : ''
  return [...absolute(line), ...absolute(scope ?? '').flatMap((base) => relative.map((path) => [...base, ...path]))]
}

function hasWord(line: string, text: string | undefined): boolean {
  if (!text) return false
  const wordsOf = (words: string) => ` ${words.match(/[\d.]+|[a-z]+/gi)?.join(' ')} `
  return wordsOf(line).includes(wordsOf(text))
}

/** Whether a value holds all that was rendered. */
function contains(value: Tree, rendered: Tree): boolean {
  if (rendered.isMap) return value.isMap && rendered.entries().every(([key, each]) => contains(value.get(key), each))
  if (!rendered.isList) return value.text === rendered.text
  const members = value.items()
  return value.isList && rendered.items().every((each, index) => members[index] && contains(members[index], each))
}
