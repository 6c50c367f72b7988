import { type Fact, type Place, stated, unknown } from '../../fact.js'

/** What is read of an `Item`. Kustomize makes values that are in no one file, and each part keeps its own place. */
export interface Value {
  readonly exists: boolean
  readonly at: Place
  readonly textAt: Place
  readonly isMap: boolean
  readonly isList: boolean
  readonly text: string | undefined
  number(scale?: number): Fact<number> | undefined
  get(...path: string[]): Value
  items(): Value[]
  entries(): [string, Value][]
}

function made(at: Place, parts: Partial<Value>, children?: ReadonlyMap<string, Value>): Value {
  const self: Value = {
    exists: true,
    at,
    textAt: at,
    isMap: false,
    isList: false,
    text: undefined,
    number: () => (self.exists ? unknown('not a plain number', at) : undefined),
    get: (key, ...rest) => (key === undefined ? self : (children?.get(key)?.get(...rest) ?? absent(at))),
    items: () => [],
    entries: () => [...(children ?? [])].filter(([, value]) => value.exists),
    ...parts,
  }
  return self
}

export function absent(at: Place): Value {
  return made(at, { exists: false })
}

/** Something is there, but nothing can be read from it. */
export function opaque(at: Place): Value {
  return made(at, {})
}

export function textOf(text: string, at: Place): Value {
  return made(at, { text })
}

export function listOf(items: readonly Value[], at: Place): Value {
  return made(at, { isList: true, items: () => [...items] })
}

/** Of two entries with one key, the later wins. */
export function mapOf(entries: Iterable<readonly [string, Value]>, at: Place): Value {
  return made(at, { isMap: true }, new Map(entries))
}

export function either(first: Value, second: Value): Value {
  return first.exists ? first : second
}

export function textFact(value: Value): Fact<string> | undefined {
  if (!value.exists) return undefined
  return value.text === undefined ? unknown('not plain text', value.at) : stated(value.text, value.at)
}

export function wordsFact(value: Value): Fact<string[]> | undefined {
  const words = value.items().map(({ text }) => text)
  if (!value.exists || (value.isList && words.length === 0)) return undefined
  const readable = value.isList && words.every((word) => word !== undefined)
  return readable ? stated(words as string[], value.at) : unknown('not a list of words', value.at)
}

export function textsOf(map: Value): Map<string, string> {
  return new Map(map.entries().map(([key, { text }]) => [key, text ?? '']))
}
