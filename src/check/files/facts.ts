import { type Fact, type Place, stated, unknown } from '../fact.js'

/** What an `Item` and a `Value` have in common. */
interface Readable {
  readonly exists: boolean
  readonly at: Place
  readonly isList: boolean
  readonly text: string | undefined
  items(): readonly Readable[]
}

export function numberFact(text: string | undefined, at: Place, scale: number): Fact<number> {
  return /^ *-?\d+(\.\d+)?\s*$/.test(text ?? '') ? stated(Number(text) * scale, at) : unknown('not a plain number', at)
}

export function textFact(value: Readable): Fact<string> | undefined {
  if (!value.exists) return undefined
  return value.text === undefined ? unknown('not plain text', value.at) : stated(value.text, value.at)
}

/** Undefined for an empty list too, which overrides nothing. */
export function wordsFact(value: Readable): Fact<string[]> | undefined {
  const words = value.items().map(({ text }) => text)
  if (!value.exists || (value.isList && words.length === 0)) return undefined
  const readable = value.isList && words.every((word) => word !== undefined)
  return readable ? stated(words as string[], value.at) : unknown('not a list of words', value.at)
}
