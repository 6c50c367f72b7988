import { isAlias, isMap, isScalar, isSeq, type Node, type Pair } from 'yaml'
import { type Content, type Position, Tree } from './tree.js'

/**
 * The tree of a parsed YAML or JSON document, with its aliases and merges followed. `aliases` has each alias's target.
 * A part is built only when it is read, since most of a document never is.
 */
export function treeOf(
  root: Node,
  aliases: ReadonlyMap<unknown, Node>,
  positionOf: (offset: number) => Position,
): Tree {
  function build(node: unknown, offset: number): Tree {
    return new Tree(
      () => positionOf(offset),
      () => contentOf(isAlias(node) ? aliases.get(node) : node, offset),
    )
  }

  function contentOf(node: unknown, offset: number): Content {
    if (isMap(node)) return { tag: tagOf(node), map: entriesOf(node.items, offset) }
    if (isSeq(node)) return { tag: tagOf(node), list: node.items.map((each) => build(each, startOf(each) ?? offset)) }
    if (!isScalar(node)) return {}
    const scalar = { at: positionOf(startOf(node) ?? offset), isBlock: node.type?.startsWith('BLOCK') ?? false }
    return { tag: tagOf(node), text: node.value === null ? undefined : String(node.value), scalar }
  }

  /** The last of a map's own keys wins, and then the first of the maps that it merges. */
  function entriesOf(pairs: readonly Pair[], offset: number): Map<string, Tree> {
    const entries = new Map<string, Tree>()
    const merges: Tree[] = []
    for (const { key, value } of pairs) {
      const name = isScalar(key) ? (key.source ?? String(key.value)) : ''
      const tree = build(value, startOf(key) ?? offset)
      if (name === '<<') merges.push(tree)
      else entries.set(name, tree)
    }
    for (const base of merges.flatMap((merge) => (merge.isList ? merge.items() : merge)))
      for (const [name, tree] of base.entries()) if (!entries.has(name)) entries.set(name, tree)
    return entries
  }

  return build(root, startOf(root) ?? 0)
}

const startOf = (node: unknown) => (node as Node | null)?.range?.[0]
const tagOf = ({ tag }: Node) => (tag?.startsWith('!') ? tag : undefined)
