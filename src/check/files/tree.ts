import { type Fact, type SourcePlace, stated, unknown } from '../fact.js'

export interface SourcePosition extends SourcePlace {
  /** From 1, in UTF-16 code units. A value has none if it was rendered, or parsed out of another value's text. */
  readonly column?: number | undefined
}

/** Content with no text, list or map is null, unless it is open. */
export interface TreeContent {
  /** Any scalar, as text, so that a quoted number reads as a bare one does. */
  readonly text?: string | undefined
  readonly list?: readonly Tree[] | undefined
  readonly map?: ReadonlyMap<string, Tree> | undefined
  /** A YAML tag, such as CloudFormation's `!Ref`. */
  readonly tag?: string | undefined
  /** Where a YAML scalar starts, if its text is not on its key's line. A block's text starts one line further down. */
  readonly scalar?: { readonly at: SourcePlace; readonly isBlock: boolean } | undefined
  /** Some or all of it cannot be resolved, so what it seems to lack may be there. */
  readonly open?: boolean
  /** It was asked for and is not there, which to Terraform is an error, while null is a value. */
  readonly missing?: boolean
  /** The resources that it is computed from. */
  readonly references?: readonly string[]
  /** A string as it was written: literal text, and what is put into it, with the line breaks that each spans. */
  readonly parts?: readonly (string | { readonly value: Tree; readonly breaks: number })[]
}

const NULL: TreeContent = {}

/** A function is called once, when its result is first needed. */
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

  /** Something is there, but nothing can be read from it. It refers to whatever the values in `from` refer to. */
  static unknown(position: SourcePosition, from: readonly Tree[] = []): Tree {
    return new Tree(position, { open: true, references: [...new Set(from.flatMap((each) => each.references))] })
  }

  /** That of its key in YAML and JSON, of its expression in HCL, and of its parent if it is not there. */
  get position(): SourcePosition {
    if (typeof this.#position === 'function') this.#position = this.#position()
    return this.#position
  }

  get content(): TreeContent {
    if (typeof this.#content === 'function') this.#content = this.#content()
    return this.#content
  }

  /** Its file and line, which is all that a fact or a report cites. */
  get at(): SourcePlace {
    const { file, line } = this.position
    return { file, line }
  }

  /** Where the first line of its text is. */
  get textAt(): SourcePlace {
    const { at, isBlock } = this.content.scalar ?? { at: this.at, isBlock: false }
    return { file: at.file, line: at.line + (isBlock ? 1 : 0) }
  }

  /** True if it is there, or may be. False for null. */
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

  /** Falls back on each key in any case, because CloudFormation, the ECS API and Terraform's JSON differ only in that. */
  getAnyCase(...path: string[]): Tree {
    return path.reduce<Tree>((tree, key) => tree.get(tree.#spellingOf(key)), this)
  }

  /** Empty unless it is a list. */
  items(): readonly Tree[] {
    return this.content.list ?? []
  }

  /** Empty unless it is a map. */
  entries(): [string, Tree][] {
    return [...(this.content.map ?? [])]
  }

  /** Itself if it exists, and otherwise the fallback. */
  or(fallback: Tree): Tree {
    return this.exists ? this : fallback
  }

  /** Undefined if it is not there, and unknown if it is anything but a number. */
  number(scale: number): Fact<number> | undefined {
    if (!this.exists) return undefined
    if (this.open) return unknown('computed when it is deployed', this.at)
    const isPlain = !this.tag && /^ *-?\d+(\.\d+)?\s*$/.test(this.text ?? '')
    return isPlain ? stated(Number(this.text) * scale, this.at) : unknown('not a plain number', this.at)
  }

  /** Undefined if it is not there, and unknown if it is anything but a scalar. */
  string(): Fact<string> | undefined {
    if (!this.exists) return undefined
    return this.text === undefined ? unknown('not plain text', this.at) : stated(this.text, this.at)
  }

  /** Undefined for an empty list too, which overrides nothing. */
  words(): Fact<string[]> | undefined {
    const words = this.items().map(({ text }) => text)
    if (!this.exists || (this.isList && words.length === 0)) return undefined
    const isReadable = this.isList && words.every((word) => word !== undefined)
    return isReadable ? stated(words, this.at) : unknown('not a list of words', this.at)
  }

  /** A copy in which `replacementOf` may put another tree in place of any part. A replacement is not searched. */
  replace(replacementOf: (part: Tree) => Tree | undefined): Tree {
    const content = () => withChildren(this.content, (child) => child.replace(replacementOf))
    return replacementOf(this) ?? new Tree(this.#position, content)
  }

  /** A copy with each position moved to where that line of generated text was written. */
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
