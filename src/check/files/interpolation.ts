import { parseDocuments } from './documents.js'
import { type SourcePosition, Tree, type TreeContent } from './tree.js'

type Parts = NonNullable<TreeContent['parts']>

/** Locals that each repeat the last would otherwise grow without limit. */
const MAX_TEXT_LENGTH = 100_000
const PLACEHOLDER = /__lameduck_(\d+)__/

export function joinParts(parts: Parts, at: SourcePosition): Tree {
  const values = parts.flatMap((part) => (typeof part === 'string' ? [] : [part.value]))
  const texts = parts.map((part) => (typeof part === 'string' ? part : part.value.text))
  const length = texts.reduce((sum, text) => sum + (text?.length ?? Number.POSITIVE_INFINITY), 0)
  const content = length > MAX_TEXT_LENGTH ? Tree.unknown(at, values).content : { text: texts.join('') }
  return new Tree(at, { ...content, parts })
}

/**
 * Parses a string of JSON or YAML. A placeholder stands in for each interpolation during the parse. An unknown
 * interpolation thus leaves the rest readable, and a known one keeps the line on which its value was written.
 */
export function decode(source: Tree): Tree {
  const { parts = source.text === undefined ? undefined : [source.text] } = source.content
  if (!parts) return source
  const text = parts.map((part, index) =>
    typeof part === 'string' ? part : `__lameduck_${index}__${'\n'.repeat(part.breaks)}`,
  )

  const fill = (item: Tree): Tree | undefined => {
    if (item.isMap && item.entries().some(([key]) => PLACEHOLDER.test(key))) {
      const map = new Map(item.entries().map(([key, each]) => [key, each.replace(fill)]))
      return new Tree(item.position, { map, open: true })
    }
    if (!item.text || !PLACEHOLDER.test(item.text)) return undefined
    const pieces = item.text
      .split(PLACEHOLDER)
      .map((piece, index) => (index % 2 ? (parts[Number(piece)] ?? '') : piece))
    const [first, ...rest] = pieces.filter((piece) => piece !== '')
    return typeof first === 'object' && rest.length === 0 ? first.value : joinParts(pieces, item.position)
  }

  const [document] = parseDocuments(text.join(''), source.at).items
  return document ? document.replace(fill) : Tree.unknown(source.position)
}
