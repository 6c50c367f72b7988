import {
  Composer,
  type CST,
  type Document,
  isAlias,
  isCollection,
  isMap,
  isNode,
  isPair,
  Lexer,
  LineCounter,
  type Node,
  Parser,
} from 'yaml'
import type { SourcePlace } from '../fact.js'
import type { Skipped } from '../result.js'
import { invisibleSpaceIn } from './invisible-space.js'
import { maskMarks, restoreMarks } from './template-marks.js'
import type { SourcePosition, Tree } from './tree.js'
import { treeOf } from './yaml-tree.js'

/** The limit on the number of values that aliases may add to a document. */
const MAX_EXPANDED_VALUES = 100_000
const MAX_DEPTH = 200
const TEMPLATE_ACTION = /\{\{|\{%|<%/

interface Documents {
  readonly items: Tree[]
  /** A template's `reason` is left empty: the command that renders it depends on the files around it. */
  readonly skipped: Skipped[]
}

/**
 * Parses YAML, or JSON, which is YAML too. A broken document does not stop the others from being read. With
 * `allowMarks`, a template is read if its marks, such as `{{ name }}`, touch no setting that is needed. Values have
 * columns only with `isWholeFile`, since text that was taken out of another value has lost its indentation.
 */
export function parseDocuments(
  saved: string,
  { file, line: firstLine }: SourcePlace,
  { allowMarks = false, isWholeFile = false } = {},
): Documents {
  // Files that were joined into one keep the byte order mark of each.
  const text = saved.replace(/^\ufeff/gm, '')
  const masked = allowMarks ? maskMarks(text) : text
  const lines = new LineCounter()
  const result: Documents = { items: [], skipped: [] }
  const positionOf = (offset: number): SourcePosition => {
    const { line, col } = lines.linePos(offset)
    return { file, line: firstLine - 1 + Math.max(line, 1), column: isWholeFile ? col : undefined }
  }
  const skip = (kind: Skipped['kind'], offset: number, reason: string) => {
    result.skipped.push({ kind, file, line: positionOf(offset).line, reason })
  }
  const tokens = tokensOf(masked, lines, (offset) =>
    skip('too-large', offset, `it nests more than ${MAX_DEPTH} levels deep, and was read no further`),
  )
  for (const document of new Composer({ uniqueKeys: false, logLevel: 'silent' }).compose(tokens)) {
    const [start, , end] = document.range
    // Only an error's code is shown, because its message may quote a secret.
    const [error] = document.errors
    const action = text.slice(start, end).search(TEMPLATE_ACTION)
    const { aliases, expanded, templated, dangling } = inspectNodes(document)
    const invisibleSpace = invisibleSpaceIn(document, masked)
    const unsafeMark = masked === text ? undefined : restoreMarks(document, masked)
    if (action !== -1 && (error || templated)) skip('template', start + action, '')
    else if (unsafeMark !== undefined) skip('template', unsafeMark, '')
    else if (invisibleSpace !== undefined)
      skip(
        'broken',
        invisibleSpace,
        'it has a no-break or invisible space, which YAML takes for a letter. Retype the line',
      )
    else if (error)
      skip('broken', error.pos[0], `it is not valid YAML or JSON (${error.code.toLowerCase().replaceAll('_', ' ')})`)
    else if (dangling !== undefined) skip('broken', dangling, 'an alias has no anchor before it')
    else if (expanded > MAX_EXPANDED_VALUES)
      skip('too-large', start, `its aliases expand to over ${MAX_EXPANDED_VALUES} values`)
    else if (isCollection(document.contents)) {
      result.items.push(treeOf(document.contents, aliases, positionOf))
    }
  }
  return result
}

/**
 * Yields the parser's tokens, and stops where the text nests too deeply, before any recursion can overflow the stack.
 */
function* tokensOf(text: string, lines: LineCounter, onTooDeep: (offset: number) => void): Generator<CST.Token> {
  const parser = new Parser(lines.addNewLine)
  lines.addNewLine(0)
  for (const lexeme of new Lexer().lex(text)) {
    yield* parser.next(lexeme)
    if (parser.stack.length > MAX_DEPTH) return onTooDeep(parser.offset)
  }
  yield* parser.end()
}

/** Resolves aliases, and counts the values that they would add, in one walk that expands no alias. */
function inspectNodes(document: Document) {
  const anchors = new Map<string, Node>()
  const sizes = new Map<Node, number>()
  const found = {
    aliases: new Map<unknown, Node>(),
    expanded: 0,
    templated: false,
    dangling: undefined as number | undefined,
  }

  function sizeOf(node: unknown): number {
    if (isPair(node)) {
      // An unquoted {{ x }} is, to YAML, a map whose key is a map.
      found.templated ||= isMap(node.key)
      return sizeOf(node.key) + sizeOf(node.value)
    }
    if (isAlias(node)) {
      const target = anchors.get(node.source)
      if (target) found.aliases.set(node, target)
      else found.dangling ??= node.range?.[0] ?? 0
      // An anchor whose size is not yet known encloses this alias, and so would expand without end.
      const size = target ? (sizes.get(target) ?? Number.POSITIVE_INFINITY) : 0
      found.expanded += size
      return size
    }
    if (!isNode(node)) return 0
    if (node.anchor) anchors.set(node.anchor, node)
    const size = isCollection(node) ? (node.items as unknown[]).reduce<number>((sum, each) => sum + sizeOf(each), 1) : 1
    if (node.anchor) sizes.set(node, size)
    return size
  }

  sizeOf(document.contents)
  return found
}
