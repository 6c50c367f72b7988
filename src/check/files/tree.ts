import { type Fact, type SourcePlace, stated, unknown } from '../fact.js'

export interface SourcePosition extends SourcePlace {
  /**
   * Columns are counted from 1, in UTF-16 code units. A value that was rendered, or parsed out of another value's text,
   * has no column.
   */
  readonly column?: number | undefined
}

/** Content with no text, list or map is null, unless it is open. */
export interface TreeContent {
  /** Every scalar is held as text, so that a quoted number reads as a bare number does. */
  readonly text?: string | undefined
  readonly list?: readonly Tree[] | undefined
  readonly map?: ReadonlyMap<string, Tree> | undefined
  /** A YAML tag, such as CloudFormation's `!Ref`. */
  readonly tag?: string | undefined
  /** Where a YAML scalar starts, if its text is not on its key's line. A block's text starts one line further down. */
  readonly scalar?: { readonly at: SourcePlace; readonly isBlock: boolean } | undefined
  /** Part or all of the value cannot be resolved, so a key or item that seems absent may be there. */
  readonly open?: boolean
  /** The value was looked up and is not there. Terraform treats that as an error, whereas null is a value. */
  readonly missing?: boolean
  /** The addresses of the resources that the value is computed from. */
  readonly references?: readonly string[]
  /**
   * The parts of a string as it was written: literal text, and interpolated values with the line breaks that each
   * spans.
   */
  readonly parts?: readonly (string | { readonly value: Tree; readonly breaks: number })[]
}

const NULL: TreeContent = {}

/** A value, or a function that is called once, when the value is first needed. */
type Lazy<Result> = Result | (() => Result)

/**
 * A value of YAML, JSON or HCL, as it was written, patched or evaluated. Each part keeps its own position, so one tree
 * may span several files. Asking for what is not there gives a tree that does not exist, or an unknown one if its
 * parent is open, so a path needs no checks along the way. A tree never changes.
 */
export class Tree {
  #position: Lazy<SourcePosition>
  #content: Lazy<TreeContent>

  constructor(position: Lazy<SourcePosition>, content: Lazy<TreeContent> = NULL) {
    this.#position = position
    this.#content = content
  }

  /** Makes a value that exists but cannot be read. The value keeps the references of the values in `from`. */
  static unknown(position: SourcePosition, from: readonly Tree[] = []): Tree {
    return new Tree(position, { open: true, references: [...new Set(from.flatMap((each) => each.references))] })
  }

  /**
   * The position of the value's key in YAML and JSON, or of its expression in HCL. An absent value has its parent's
   * position.
   */
  get position(): SourcePosition {
    if (typeof this.#position === 'function') this.#position = this.#position()
    return this.#position
  }

  get content(): TreeContent {
    if (typeof this.#content === 'function') this.#content = this.#content()
    return this.#content
  }

  /** The file and line without the column, which facts and reports do not cite. */
  get at(): SourcePlace {
    const { file, line } = this.position
    return { file, line }
  }

  /** The place of the first line of the value's text. */
  get textAt(): SourcePlace {
    const { at, isBlock } = this.content.scalar ?? { at: this.at, isBlock: false }
    return { file: at.file, line: at.line + (isBlock ? 1 : 0) }
  }

  /** Whether the value is there, or may be. Null does not exist. */
  get exists(): boolean {
    const { text, list, map } = this.content
    return this.open || (text ?? list ?? map) !== undefined
  }

  get open(): boolean {
    return this.content.open ?? false
  }

  get isMap(): boolean {
    return this.content.map !== undefined
  }

  get isList(): boolean {
    return this.content.list !== undefined
  }

  get text(): string | undefined {
    return this.content.text
  }

  get tag(): string | undefined {
    return this.content.tag
  }

  get references(): readonly string[] {
    return this.content.references ?? []
  }

  /** Follows keys that are spelled exactly so. */
  get(...path: string[]): Tree {
    let tree: Tree = this
    for (const key of path) tree = tree.content.map?.get(key) ?? tree.#absentChild()
    return tree
  }

  /**
   * Like `get`, but falls back on any letter case, because the keys of CloudFormation, the ECS API and Terraform's JSON
   * differ only in case.
   */
  getAnyCase(...path: string[]): Tree {
    return path.reduce<Tree>((tree, key) => tree.get(tree.#spellingOf(key)), this)
  }

  /** Returns the items of a list, and nothing for any other value. */
  items(): readonly Tree[] {
    return this.content.list ?? []
  }

  /** Returns the entries of a map, and nothing for any other value. */
  entries(): [string, Tree][] {
    return [...(this.content.map ?? [])]
  }

  /** Returns this value if it exists, and otherwise the fallback. */
  or(fallback: Tree): Tree {
    return this.exists ? this : fallback
  }

  /**
   * Reads a number and multiplies it by `scale`. An absent value gives undefined, and any other value an unknown fact.
   */
  number(scale: number): Fact<number> | undefined {
    if (!this.exists) return undefined
    if (this.open) return unknown('computed when it is deployed', this.at)
    const isPlain = !this.tag && /^ *-?\d+(\.\d+)?\s*$/.test(this.text ?? '')
    return isPlain ? stated(Number(this.text) * scale, this.at) : unknown('not a plain number', this.at)
  }

  /** Reads a scalar. An absent value gives undefined, and a list or a map gives an unknown fact. */
  string(): Fact<string> | undefined {
    if (!this.exists) return undefined
    return this.text === undefined ? unknown('not plain text', this.at) : stated(this.text, this.at)
  }

  /** Reads a command's list of words. An empty list overrides nothing, so like an absent value it gives undefined. */
  words(): Fact<string[]> | undefined {
    const words = this.items().map(({ text }) => text)
    if (!this.exists || (this.isList && words.length === 0)) return undefined
    const isReadable = this.isList && words.every((word) => word !== undefined)
    return isReadable ? stated(words, this.at) : unknown('not a list of words', this.at)
  }

  /**
   * Returns a copy in which `replacementOf` may put another tree in place of any part. A replacement is not searched
   * further.
   */
  replace(replacementOf: (part: Tree) => Tree | undefined): Tree {
    const content = () => withChildren(this.content, (child) => child.replace(replacementOf))
    return replacementOf(this) ?? new Tree(this.#position, content)
  }

  /** Returns a copy in which each position is moved to the source of that line of generated text. */
  relocate(placeOfLine: (line: number) => SourcePlace): Tree {
    const content = () => {
      const { scalar, ...rest } = withChildren(this.content, (child) => child.relocate(placeOfLine))
      return { ...rest, scalar: scalar && { ...scalar, at: placeOfLine(scalar.at.line) } }
    }
    return new Tree(() => placeOfLine(this.position.line), content)
  }

  #absentChild(): Tree {
    return this.open ? Tree.unknown(this.position, [this]) : new Tree(this.#position)
  }

  #spellingOf(key: string): string {
    const { map } = this.content
    if (!map || map.has(key)) return key
    const lower = key.toLowerCase()
    return [...map.keys()].find((each) => each.toLowerCase() === lower) ?? key
  }
}

function withChildren(content: TreeContent, change: (child: Tree) => Tree): TreeContent {
  const { list, map } = content
  return {
    ...content,
    list: list?.map(change),
    map: map && new Map([...map].map(([key, child]) => [key, change(child)])),
  }
}
