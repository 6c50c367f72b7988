import { type Fact, type Place, unknown } from '../../fact.js'

/** What is read of an `Item`. Kustomize makes values that are in no one file, and each part keeps its own place. */
export interface Field {
  readonly exists: boolean
  readonly at: Place
  readonly textAt: Place
  readonly isMap: boolean
  readonly isList: boolean
  readonly text: string | undefined
  number(scale: number): Fact<number> | undefined
  get(...path: string[]): Field
  items(): Field[]
  entries(): [string, Field][]
}

function made(at: Place, parts: Partial<Field>, children?: ReadonlyMap<string, Field>): Field {
  const self: Field = {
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

export function absent(at: Place): Field {
  return made(at, { exists: false })
}

/** Something is there, but nothing can be read from it. */
export function opaque(at: Place): Field {
  return made(at, {})
}

export function textOf(text: string, at: Place): Field {
  return made(at, { text })
}

export function listOf(items: readonly Field[], at: Place): Field {
  return made(at, { isList: true, items: () => [...items] })
}

/** Of two entries with one key, the later wins. */
export function mapOf(entries: Iterable<readonly [string, Field]>, at: Place): Field {
  return made(at, { isMap: true }, new Map(entries))
}

export function either(first: Field, second: Field): Field {
  return first.exists ? first : second
}

export function textsOf(map: Field): Map<string, string> {
  return new Map(map.entries().map(([key, { text }]) => [key, text ?? '']))
}
