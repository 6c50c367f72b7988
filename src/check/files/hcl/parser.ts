// A recursive-descent parser of HCL's native syntax: https://github.com/hashicorp/hcl/blob/main/hclsyntax/spec.md

import type { Skipped } from '../../result.js'
import type { SourcePosition } from '../tree.js'
import { HclError, Scanner } from './scanner.js'
import type { Block, Body, Expression, TemplatePart } from './syntax.js'

const NAME = /[\p{ID_Start}_][\p{ID_Continue}-]*/uy
const keyword = (word: string) => new RegExp(`(?:${word})(?![\\p{ID_Continue}-])`, 'uy')
const [FOR, IN, IF, CONSTANT] = [keyword('for'), keyword('in'), keyword('if'), keyword('true|false|null')]
const DIRECTIVE = keyword('if|else|endif|for|endfor')
const NUMBER = /\d+(?:\.\d+)?(?:e[+-]?\d+)?/iy
const OPERATOR = /[=!<>]=|&&|\|\||[-+*/%<>]/y
const HEREDOC = /<<-?[\p{ID_Start}_][\p{ID_Continue}-]*\n/uy
const END_OF_TEXT = /$/y
const QUOTED_TEXT =
  /[^"\\$%\n]+|\\(?:[nrt"\\]|u[\da-fA-F]{4}|U00(?:0[\da-fA-F]|10)[\da-fA-F]{4})|\$\$\{|%%\{|[$%](?!\{)/y
/** Matches at most one line, since a heredoc can end after any line. */
const UNQUOTED_TEXT = /[^$%\n]+\n?|\n|\$\$\{|%%\{|[$%](?!\{)/y
const ESCAPES: Record<string, string> = { n: '\n', r: '\r', t: '\t' }

/** Returns the file's body, or where and why the text cannot be parsed. */
export function parseFile(text: string, file: string): Body | Skipped {
  const start = { file, line: 1, column: 1 }
  return attempt(() => body(new Scanner(text, start), start, END_OF_TEXT))
}

/** Parses a whole template file. Returns undefined if the template is not valid. */
export function parseTemplate(text: string, at: SourcePosition): Expression | undefined {
  const parsed = attempt(() => template(new Scanner(text, at), UNQUOTED_TEXT, END_OF_TEXT))
  return 'reason' in parsed ? undefined : parsed
}

function attempt<Result>(parse: () => Result): Result | Skipped {
  try {
    return parse()
  } catch (error) {
    if (error instanceof HclError) return error.skipped
    throw error
  }
}

const literal = (at: SourcePosition, text: string | undefined): Expression => ({ kind: 'literal', at, text })
const other = (at: SourcePosition, operands: Expression[] = []): Expression => ({ kind: 'other', at, operands })

function body(source: Scanner, at: SourcePosition, end: RegExp | string): Body {
  const attributes = new Map<string, Expression>()
  const blocks: Block[] = []
  for (let start = source.next(true); source.take(end) === undefined; start = source.next(true)) {
    const name = source.expect(NAME)
    if (source.take('=')) attributes.set(name, expression(source))
    else blocks.push(block(source, start, name))
    if (!source.sees(end)) source.expect('\n')
  }
  return { at, attributes, blocks }
}

function block(source: Scanner, at: SourcePosition, type: string): Block {
  const labels: string[] = []
  while (!source.take('{')) {
    const label = source.take('"') ? template(source, QUOTED_TEXT, '"') : literal(at, source.expect(NAME))
    labels.push((label.kind === 'literal' ? label.text : undefined) ?? source.fail())
  }
  return { ...source.nested(() => body(source, at, '}')), type, labels }
}

/** No operator is evaluated, so precedence does not matter. */
function expression(source: Scanner): Expression {
  const at = source.next()
  let value = operand(source)
  while (source.take(OPERATOR)) {
    operand(source)
    value = other(at)
  }
  if (!source.take('?')) return value
  return source.nested(() => {
    const ifTrue = expression(source)
    source.expect(':')
    return { kind: 'call', at, name: '?', operands: [value, ifTrue, expression(source)] }
  })
}

/** Parses a term, with the signs before it and the attributes and indexes after it. */
function operand(source: Scanner): Expression {
  let isSigned = false
  while (source.take(/[-!]/y)) isSigned = true
  const at = source.next()
  const from = term(source, at)
  const steps: Expression[] = []
  for (let next = step(source, at); next; next = step(source, at)) steps.push(next)
  if (isSigned) return other(at)
  if (steps.length === 0) return from
  return from.kind === 'path' ? { ...from, steps: from.steps.concat(steps) } : { kind: 'path', at, from, steps }
}

function step(source: Scanner, at: SourcePosition): Expression | undefined {
  if (source.take(/\.(?!\.\.)/y))
    return source.take('*') ? other(at) : literal(at, source.take(/\d+/y) ?? source.expect(NAME))
  if (!source.take('[')) return undefined
  return enclosed(source, ']', () => (source.take('*') ? other(at) : expression(source)))
}

function term(source: Scanner, at: SourcePosition): Expression {
  if (source.take('"')) return template(source, QUOTED_TEXT, '"')
  if (source.take('(')) return enclosed(source, ')', () => expression(source))
  if (source.take('[')) {
    return enclosed(source, ']', () => forExpression(source, at) ?? { kind: 'list', at, items: items(source, ']') })
  }
  if (source.take('{')) return enclosed(source, '}', () => forExpression(source, at) ?? object(source, at))
  const marker = source.take(HEREDOC)?.replace(/^<<-?|\n/g, '')
  if (marker) return template(source, UNQUOTED_TEXT, new RegExp(`(?<=\\n)[ \\t]*${marker}[ \\t]*(?=\\n|$)`, 'y'))
  const number = source.take(NUMBER)
  if (number) return literal(at, String(Number(number)))
  const constant = source.take(CONSTANT)
  if (constant) return literal(at, constant === 'null' ? undefined : constant)

  let name = source.expect(NAME)
  while (source.take('::')) name += `::${source.expect(NAME)}`
  if (!source.take('(')) return { kind: 'path', at, steps: [literal(at, name)] }
  return enclosed(source, ')', () => {
    const operands = items(source, ')')
    return source.take('...') ? other(at, operands) : { kind: 'call', at, name, operands }
  })
}

/** Parses the contents of a bracket that has just been opened, and then the closing bracket. */
function enclosed<Result>(source: Scanner, close: string, parse: () => Result): Result {
  return source.nested(() => {
    const result = parse()
    source.expect(close)
    return result
  }, true)
}

function items(source: Scanner, close: string): Expression[] {
  const list: Expression[] = []
  while (!source.sees(close)) {
    list.push(expression(source))
    if (!source.take(',')) break
  }
  return list
}

function object(source: Scanner, at: SourcePosition): Expression {
  const pairs: [Expression, Expression][] = []
  const pair = () => {
    const isComputed = source.sees('(')
    const key = expression(source)
    // A bare name is the key itself, and not a variable.
    const name = key.kind === 'path' && !key.from && key.steps.length === 1 && !isComputed ? key.steps[0] : undefined
    source.expect(/[=:]/y)
    pairs.push([name ?? key, expression(source)])
    if (!source.sees('}')) source.expect(/[,\n]/y)
  }
  while (!source.sees('}')) source.nested(pair, false)
  return { kind: 'object', at, pairs }
}

function forExpression(source: Scanner, at: SourcePosition): Expression | undefined {
  if (!source.take(FOR)) return undefined
  loopHeader(source)
  source.expect(':')
  expression(source)
  if (source.take('=>')) expression(source)
  source.take('...')
  if (source.take(IF)) expression(source)
  return other(at)
}

function loopHeader(source: Scanner): void {
  source.expect(NAME)
  if (source.take(',')) source.expect(NAME)
  source.expect(IN)
  expression(source)
}

/** Text keeps its indentation and its line breaks, so that the JSON in it keeps its lines. */
function template(source: Scanner, text: RegExp, end: RegExp | string): Expression {
  const { at } = source
  const parts: TemplatePart[] = []
  // Everything from an outermost `if` or `for` to its end becomes one unknown part.
  const open: { readonly end: string; readonly at: SourcePosition }[] = []
  let pending = ''
  while (source.takeRaw(end) === undefined) {
    const piece = source.takeRaw(text)
    if (piece) {
      if (open.length === 0) pending += unescaped(piece, text === QUOTED_TEXT)
      continue
    }
    if (pending) parts.push(pending)
    pending = ''
    const start = open[0]?.at ?? source.at
    const isDirective = (source.takeRaw(/[$%]\{~?/y) ?? source.fail()).startsWith('%')
    const value = enclosed(source, '}', () => {
      const inner = isDirective ? directive(source, start, open) : expression(source)
      source.take('~')
      return inner
    })
    if (open.length === 0) parts.push({ value, breaks: source.at.line - start.line })
  }
  if (open.length > 0) source.fail()
  if (parts.length === 0) return literal(at, pending)
  return { kind: 'template', at, parts: pending ? [...parts, pending] : parts }
}

function directive(
  source: Scanner,
  at: SourcePosition,
  open: { readonly end: string; readonly at: SourcePosition }[],
): Expression {
  const word = source.expect(DIRECTIVE)
  if (word === 'if' || word === 'for') {
    if (word === 'if') expression(source)
    else loopHeader(source)
    open.push({ end: `end${word}`, at })
  } else if (word === 'else' ? open.at(-1)?.end !== 'endif' : open.pop()?.end !== word) source.fail()
  return other(at)
}

function unescaped(piece: string, isQuoted: boolean): string {
  if (piece === '$${' || piece === '%%{') return piece.slice(1)
  if (!isQuoted || !piece.startsWith('\\')) return piece
  const letter = piece.charAt(1)
  return piece.length > 2 ? String.fromCodePoint(Number.parseInt(piece.slice(2), 16)) : (ESCAPES[letter] ?? letter)
}
