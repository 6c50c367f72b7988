import { hclLanguage } from 'codemirror-lang-hcl'
import { LineCounter } from 'yaml'
import type { Place } from '../../fact.js'

export type Expression = { readonly at: Place } & (
  | { readonly kind: 'literal'; readonly text: string | undefined }
  | { readonly kind: 'list'; readonly items: Expression[] }
  | { readonly kind: 'object'; readonly pairs: [Expression, Expression][] }
  | { readonly kind: 'template'; readonly parts: (string | { value: Expression; breaks: number })[] }
  /** With no `from`, the first step is a name in scope. */
  | { readonly kind: 'path'; readonly from?: Expression; readonly steps: Expression[] }
  /** A conditional is a call of `?`. */
  | { readonly kind: 'call'; readonly name: string; readonly operands: Expression[] }
  | { readonly kind: 'other'; readonly operands: Expression[] }
)

export interface Body {
  readonly at: Place
  readonly attributes: ReadonlyMap<string, Expression>
  readonly blocks: Block[]
}

export interface Block extends Body {
  readonly type: string
  readonly labels: string[]
}

export interface HclParser {
  /** The body, or the place where it stops being HCL. */
  file(text: string, file: string): Body | Place
  /** The whole of a template file. */
  template(text: string, at: Place): Expression | undefined
}

const parser = hclLanguage.parser.configure({ strict: true })
type Node = ReturnType<typeof parser.parse>['topNode']

const ESCAPES: Record<string, string> = { n: '\n', r: '\r', t: '\t' }

/**
 * In an object, the grammar takes the bracket in `a = f(x)` or `a = b[0]` for the start of the next key. These marks
 * make both unambiguous. They move no line, and are taken out of any text that is read, so a string is unharmed.
 */
const CALL_MARK = '::__call__'
const INDEX_MARK = ' % __index__ % '
/** It also wants a fraction before an exponent, as `1e3` has none. */
const FRACTION_MARK = '.0000000000000000'
const marked = (text: string) =>
  text
    .replace(/(?<=\w)(?<!\b(?:if|in))(?= ?\()/g, CALL_MARK)
    .replace(/(?<=[\w)\]}*])(?<!\b(?:if|in))(?=\[(?!\*))/g, INDEX_MARK)
    .replace(/(?<![\w.])(?=\d+e[+-]?\d)(?<![a-z_][\w-]*)\d+/gi, `$&${FRACTION_MARK}`)
const unmarked = (text: string) =>
  text.replaceAll(CALL_MARK, '').replaceAll(INDEX_MARK, '').replaceAll(FRACTION_MARK, '')

export const hclParser: HclParser = {
  file: (text, file) => new Source(text, { file, line: 1 }).parse(),
  template(text, { file, line }) {
    const parsed = new Source(`text = <<END_OF_TEMPLATE\n${text}\nEND_OF_TEMPLATE\n`, { file, line: line - 1 }).parse()
    return 'blocks' in parsed ? parsed.attributes.get('text') : undefined
  },
}

/** Reduces the parser's tree to the few forms that can be evaluated without running Terraform. */
class Source {
  readonly #text: string
  readonly #start: Place
  readonly #lines = new LineCounter()

  constructor(text: string, start: Place) {
    this.#text = marked(text)
    this.#start = start
    this.#lines.addNewLine(0)
    for (const { index } of this.#text.matchAll(/\n/g)) this.#lines.addNewLine(index + 1)
  }

  parse(): Body | Place {
    try {
      return this.#body(parser.parse(this.#text).topNode)
    } catch (error) {
      // A RangeError is nesting deeper than the stack.
      if (!(error instanceof SyntaxError || error instanceof RangeError)) throw error
      const offset = Number(/No parse at (\d+)/.exec(error.message)?.[1] ?? 0)
      return this.#at(Math.min(offset, this.#text.trimEnd().length))
    }
  }

  #body(parent: Node): Body {
    const body = parent.getChild('Body')
    const attributes = (body?.getChildren('Attribute') ?? []).map(
      (node) => [this.#textOf(node.firstChild), this.#expression(node.getChild('Expression') as Node)] as const,
    )
    const blocks = (body?.getChildren('Block') ?? []).map((node) => ({
      ...this.#body(node),
      type: this.#textOf(node.firstChild),
      labels: node.getChildren('BlockLabel').map((label) => this.#textOf(label).replaceAll('"', '')),
    }))
    return { at: this.#at(parent.from), attributes: new Map(attributes), blocks }
  }

  /** A term, and the attributes and indexes that follow it. */
  #expression(node: Node): Expression {
    const at = this.#at(node.from)
    const [first, ...rest] = termsOf(node) as [Node, ...Node[]]
    const other: Expression = { kind: 'other', at, operands: [] }
    const isMark = ({ from }: Node) =>
      this.#text.startsWith('% __index__', from) || this.#text.endsWith('__index__ ', from)
    if (rest.some((next) => next.name.endsWith('Op') && !isMark(next))) return other
    const steps = rest.flatMap((next): Expression | [] => {
      if (next.name === 'GetAttr') return { kind: 'literal', at, text: this.#textOf(next.lastChild) }
      if (next.name === 'Splat') return other
      if (next.name !== 'Index' && next.name !== 'CollectionValue') return []
      return this.#operands(next.firstChild)[0] ?? { kind: 'literal', at, text: this.#textOf(next).slice(1) }
    })
    if (first.name === 'VariableExpr') {
      return { kind: 'path', at, steps: [{ kind: 'literal', at, text: this.#textOf(first) }, ...steps] }
    }
    const from =
      first.name === '(' ? this.#expression(rest.find(({ name }) => name === 'Expression') as Node) : this.#term(first)
    return steps.length > 0 ? { kind: 'path', at, from, steps } : from
  }

  #term(node: Node): Expression {
    const at = this.#at(node.from)
    switch (node.name) {
      case 'LiteralValue':
      case 'CollectionValue':
      case 'TemplateExpr':
        return this.#term(node.firstChild as Node)
      case 'NumericLit':
        return { kind: 'literal', at, text: String(Number(this.#textOf(node))) }
      case 'BoolLit':
        return { kind: 'literal', at, text: this.#textOf(node) }
      case 'NullLit':
        return { kind: 'literal', at, text: undefined }
      case 'StringLit':
      case 'QuotedTemplate':
      case 'HeredocTemplate':
        return this.#template(node)
      case 'Tuple':
        return { kind: 'list', at, items: this.#operands(node) }
      case 'Object':
        return { kind: 'object', at, pairs: node.getChildren('ObjectElem').map((pair) => this.#pair(pair)) }
      case 'FunctionCall': {
        const name = unmarked(this.#text.slice(node.from, node.getChild('FunctionName')?.to))
        const list = node.getChild('FunctionArguments')
        const operands = this.#operands(list)
        return list?.getChild('Ellipsis') ? { kind: 'other', at, operands } : { kind: 'call', at, name, operands }
      }
      case 'Conditional':
        return { kind: 'call', at, name: '?', operands: this.#operands(node) }
      default:
        return { kind: 'other', at, operands: [] }
    }
  }

  #pair(node: Node): [Expression, Expression] {
    const key = node.getChild('ObjectKey')?.firstChild as Node
    const isBare = key.firstChild?.name === 'VariableExpr' && !key.firstChild.nextSibling
    const name: Expression = isBare
      ? { kind: 'literal', at: this.#at(key.from), text: this.#textOf(key) }
      : this.#expression(key)
    return [name, this.#expression(node.getChild('Expression') as Node)]
  }

  #template(node: Node): Expression {
    const isQuoted = node.name !== 'HeredocTemplate'
    // A heredoc's text starts after the line break that follows its marker.
    const start = isQuoted ? node.from : this.#text.indexOf('\n', node.from) + 1
    const at = this.#at(start)
    const parts: (string | { value: Expression; breaks: number })[] = []
    for (let part = node.firstChild; part; part = part.nextSibling) {
      const breaks = this.#at(part.to).line - this.#at(part.from).line
      if (part.name === 'TemplateLiteral')
        parts.push(unescaped(unmarked(this.#text.slice(Math.max(part.from, start), part.to)), isQuoted))
      else if (part.name === 'TemplateInterpolation' || part.name === 'TemplateDirective') {
        parts.push({ value: this.#operands(part)[0] ?? { kind: 'other', at, operands: [] }, breaks })
      }
    }
    return parts.every((part) => typeof part === 'string')
      ? { kind: 'literal', at, text: parts.join('') }
      : { kind: 'template', at, parts }
  }

  #operands(node: Node | null): Expression[] {
    return node?.getChildren('Expression').map((each) => this.#expression(each)) ?? []
  }

  #textOf(node: Node | null): string {
    return node ? unmarked(this.#text.slice(node.from, node.to)) : ''
  }

  #at(offset: number): Place {
    return { file: this.#start.file, line: this.#start.line - 1 + this.#lines.linePos(offset).line }
  }
}

/** An expression's terms and operators, from left to right. */
function termsOf(node: Node): Node[] {
  const terms: Node[] = []
  for (let next = node.firstChild; next; next = next.nextSibling) {
    if (next.name === 'Operation' || next.name === 'BinaryOperation') terms.push(...termsOf(next))
    else terms.push(next)
  }
  return terms
}

function unescaped(literal: string, isQuoted: boolean): string {
  const text = literal.replace(/([$%])\1\{/g, '$1{')
  if (!isQuoted) return text
  return text.replace(/\\(?:u(\w{4})|([nrt"\\]))/g, (_, code: string | undefined, letter: string) =>
    code ? String.fromCharCode(Number.parseInt(code, 16)) : (ESCAPES[letter] ?? letter),
  )
}
