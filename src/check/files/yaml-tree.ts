import {
  isAlias,
  isCollection,
  isMap,
  isScalar,
  type Node,
  type Pair,
  type Scalar,
  type YAMLMap,
  type YAMLSeq,
} from 'yaml'
import { type SourcePosition, Tree, type TreeContent } from './tree.js'

/**
 * Builds the tree of a parsed YAML or JSON document, following its aliases and merges. `aliases` maps each alias to its
 * target, whose content the alias shares. The tree is built eagerly, so that the parser's much larger nodes are freed
 * early.
 */
export function treeOf(
  root: Node,
  aliases: ReadonlyMap<unknown, Node>,
  positionOf: (offset: number) => SourcePosition,
): Tree {
  const anchored = new Map<Node, TreeContent>()

  function build(written: unknown, offset: number): Tree {
    const node = isAlias(written) ? aliases.get(written) : written
    const position = positionOf(offset)
    if (isScalar(node)) return new Tree(position, scalarContent(node, position))
    if (!isCollection(node)) return new Tree(position)
    const content = anchored.get(node) ?? collectionContent(node, offset)
    if (node.anchor) anchored.set(node, content)
    return new Tree(position, content)
  }

  function scalarContent(node: Scalar, key: SourcePosition): TreeContent {
    const [tag, text] = [tagOf(node), node.value === null ? undefined : String(node.value)]
    const at = node.range ? positionOf(node.range[0]) : key
    const isBlock = node.type?.startsWith('BLOCK') ?? false
    return isBlock || at.line !== key.line ? { tag, text, scalar: { at, isBlock } } : { tag, text }
  }

  function collectionContent(node: YAMLMap | YAMLSeq, offset: number): TreeContent {
    if (isMap(node)) return { tag: tagOf(node), map: entriesOf(node.items, offset) }
    return { tag: tagOf(node), list: node.items.map((each) => build(each, startOf(each) ?? offset)) }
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
