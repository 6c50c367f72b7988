import { posix } from 'node:path'
import { decode, joinParts } from '../interpolation.js'
import type { Repository } from '../repository.js'
import { type SourcePosition, Tree } from '../tree.js'
import { parseTemplate } from './parser.js'
import type { Body, Expression } from './syntax.js'

export interface EvaluationScope {
  readonly repository: Repository
  /** The depth to which evaluations are nested, counted across all the modules of one root module. */
  readonly nesting: { depth: number }
  readonly isTemplate?: boolean
  /** The folder in which Terraform runs. Relative paths start there. */
  readonly root: string
  /** Returns the value of a dotted name, such as `var.timeouts.stop`. */
  lookup(path: readonly string[], at: SourcePosition): Tree
}

const MAX_LIST_LENGTH = 10_000
/** A longer chain of names and brackets could overflow the stack. */
const MAX_DEPTH = 400

export function evaluate(expression: Expression, scope: EvaluationScope): Tree {
  const value = ++scope.nesting.depth > MAX_DEPTH ? Tree.unknown(expression.at) : compute(expression, scope)
  scope.nesting.depth--
  return value
}

function compute(expression: Expression, scope: EvaluationScope): Tree {
  const { at } = expression
  const of = (each: Expression) => evaluate(each, scope)
  switch (expression.kind) {
    case 'literal':
      return new Tree(at, { text: expression.text })
    case 'list':
      return new Tree(at, { list: expression.items.map(of) })
    case 'object': {
      const pairs = expression.pairs.map(([key, value]) => [of(key).text, of(value)] as const)
      const known = pairs.filter((pair): pair is [string, Tree] => pair[0] !== undefined)
      return new Tree(at, { map: new Map(known), open: known.length < pairs.length })
    }
    case 'template': {
      const parts = expression.parts.map((part) =>
        typeof part === 'string' ? part : { ...part, value: of(part.value) },
      )
      const [first] = parts
      return parts.length === 1 && typeof first === 'object' ? first.value : joinParts(parts, at)
    }
    case 'path': {
      const steps = expression.steps.map((step) => of(step).text)
      const end = steps.indexOf(undefined)
      const known = steps.slice(0, end === -1 ? undefined : end) as string[]
      const value = expression.from ? descend(of(expression.from), known) : scope.lookup(known, at)
      return end === -1 ? value : Tree.unknown(at, [value])
    }
    case 'call':
      return call(expression.name, expression.operands.map(of), at, scope)
    case 'other':
      return Tree.unknown(at, expression.operands.map(of))
  }
}

export function descend(from: Tree, path: readonly string[]): Tree {
  return path.reduce(memberOf, from)
}

/** Returns the item or the attribute with exactly this key, as Terraform looks it up. */
export function memberOf(value: Tree, key: string): Tree {
  const member = value.content.map?.get(key) ?? value.items()[Number(key)]
  return member ?? (value.open ? Tree.unknown(value.position, [value]) : new Tree(value.position, { missing: true }))
}

/** Nested blocks become lists, and a dynamic block counts once unless it is known to be empty. */
export function evaluateBody(body: Body, scope: EvaluationScope): Tree {
  const map = new Map([...body.attributes].map(([name, expression]) => [name, evaluate(expression, scope)]))
  const lists = new Map<string, Tree[]>()
  for (const block of body.blocks) {
    const name = block.type === 'dynamic' ? (block.labels[0] ?? '') : block.type
    const value = evaluateBody(block, scope)
    const list = lists.get(name) ?? []
    if (block.type !== 'dynamic') list.push(value)
    else if (!isSwitchedOff(value)) list.push(...value.get('content').items())
    lists.set(name, list)
    map.set(name, new Tree(block.at, { list }))
  }
  return new Tree(body.at, { map })
}

export function isSwitchedOff(block: Tree): boolean {
  const { list, map, open } = block.get('for_each').content
  return block.get('count').text === '0' || (!open && (list?.length ?? map?.size) === 0)
}

function call(name: string, operands: Tree[], at: SourcePosition, scope: EvaluationScope): Tree {
  const unresolved = Tree.unknown(at, operands)
  const [first = unresolved, second = unresolved, third = unresolved] = operands
  // An operand's error is the call's error too, which an enclosing try() catches.
  const failed = name === 'try' || name === '?' ? undefined : operands.find(isMissing)
  if (failed) return failed
  switch (name) {
    // jsonencode keeps the structure, because its JSON would only be parsed again. The conversions change nothing that
    // is read.
    case 'jsonencode':
    case 'tonumber':
    case 'tostring':
    case 'tolist':
    case 'toset':
    case 'tomap':
    case 'sensitive':
    case 'nonsensitive':
      return first
    case 'jsondecode':
    case 'yamldecode':
      return decode(first)
    case '?':
      return first.text === 'true' ? second : first.text === 'false' ? third : unresolved
    case 'try': {
      const chosen = operands.find((each) => !isMissing(each)) ?? unresolved
      const members = [...chosen.items(), ...(chosen.content.map?.values() ?? [])]
      return members.some(isMissing) ? unresolved : chosen
    }
    case 'coalesce':
      return operands.find((each) => each.exists && each.text !== '') ?? new Tree(at, { missing: true })
    case 'lookup': {
      const found = second.text === undefined ? unresolved : memberOf(first, second.text)
      return isMissing(found) ? third : found
    }
    case 'concat': {
      const list = operands.flatMap((each) => each.content.list ?? [Tree.unknown(each.position, [each])])
      return list.length > MAX_LIST_LENGTH ? unresolved : new Tree(at, { list })
    }
    case 'merge':
      return merge(operands, at)
    case 'file':
      return readFile(first, scope) ?? unresolved
    case 'templatefile':
      return render(readFile(first, scope) ?? unresolved, second, scope)
    default:
      return unresolved
  }
}

const isMissing = (value: Tree) => value.content.missing === true

function merge(operands: Tree[], at: SourcePosition): Tree {
  const map = new Map<string, Tree>()
  for (const operand of operands) {
    // An unknown operand may replace any key of the operands before it.
    if (operand.open) for (const key of map.keys()) map.set(key, Tree.unknown(operand.position))
    for (const [key, value] of operand.entries()) map.set(key, value)
  }
  return new Tree(at, { map, open: operands.some((operand) => operand.open) })
}

function readFile(path: Tree, { repository, root }: EvaluationScope): Tree | undefined {
  const file = posix.join(root, path.text ?? '')
  const text = repository.read(file)
  return text === undefined ? undefined : new Tree({ file, line: 1 }, { text })
}

export function render(template: Tree, variables: Tree, scope: EvaluationScope): Tree {
  // Terraform does not let a template render another, so no template can include itself.
  const parsed = template.text === undefined || scope.isTemplate ? undefined : parseTemplate(template.text, template.at)
  if (!parsed) return Tree.unknown(template.position)
  const lookup = (path: readonly string[], at: SourcePosition) => {
    const value = descend(variables, path)
    return value.exists ? value : Tree.unknown(at)
  }
  return evaluate(parsed, { ...scope, lookup, isTemplate: true })
}
