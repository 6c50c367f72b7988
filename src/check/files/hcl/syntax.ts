import type { SourcePosition } from '../tree.js'

/** The forms of expression that can be evaluated without running Terraform. Operators, splats and `for` are `other`. */
export type Expression = { readonly at: SourcePosition } & (
  | { readonly kind: 'literal'; readonly text: string | undefined }
  | { readonly kind: 'list'; readonly items: Expression[] }
  | { readonly kind: 'object'; readonly pairs: [Expression, Expression][] }
  | { readonly kind: 'template'; readonly parts: TemplatePart[] }
  /** With no `from`, the first step is a name in scope. */
  | { readonly kind: 'path'; readonly from?: Expression; readonly steps: Expression[] }
  /** A conditional is a call of `?`. */
  | { readonly kind: 'call'; readonly name: string; readonly operands: Expression[] }
  | { readonly kind: 'other'; readonly operands: Expression[] }
)

export interface Body {
  readonly at: SourcePosition
  readonly attributes: ReadonlyMap<string, Expression>
  readonly blocks: Block[]
}

export interface Block extends Body {
  readonly type: string
  readonly labels: string[]
}

/** Literal text, or an interpolated expression with the number of line breaks that it spans. */
export type TemplatePart = string | { readonly value: Expression; readonly breaks: number }
