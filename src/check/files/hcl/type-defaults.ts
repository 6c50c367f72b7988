import { Tree } from '../tree.js'
import { type EvaluationScope, evaluate, memberOf } from './evaluate.js'
import type { Expression } from './syntax.js'

/** Gives a variable's value the attributes that its type declares with `optional()`: their defaults, or else null. */
export function withDefaults(given: Tree, declared: Expression | undefined, scope: EvaluationScope): Tree {
  // Lists that repeat one another would otherwise multiply the work at each level of the type.
  const done = new Map<Expression, Map<Tree, Tree>>()

  function convert(value: Tree, type: Expression | undefined): Tree {
    if (type?.kind !== 'call') return value
    const known = done.get(type) ?? new Map<Tree, Tree>()
    const result = known.get(value) ?? fill(value, type.name, type.operands)
    done.set(type, known.set(value, result))
    return result
  }

  function fill(value: Tree, type: string, [inner, fallback]: Expression[]): Tree {
    if (type === 'optional') {
      return convert(value.exists ? value : fallback ? evaluate(fallback, scope) : new Tree(value.position), inner)
    }
    const { position, content } = value
    if (content.list) return new Tree(position, { ...content, list: content.list.map((each) => convert(each, inner)) })
    if (!content.map) return value
    const map = new Map(value.entries().map(([key, each]) => [key, convert(each, inner)]))
    for (const [key, attributeType] of inner?.kind === 'object' ? inner.pairs : []) {
      if (key.kind === 'literal' && key.text) map.set(key.text, convert(memberOf(value, key.text), attributeType))
    }
    return new Tree(position, { ...content, map })
  }

  return convert(given, declared)
}
