/** A statement, or part of one. `values` go between `texts` as parameters, and never into the text. */
export class Sql {
  readonly texts: readonly string[]
  readonly values: readonly unknown[]

  constructor(texts: readonly string[], values: readonly unknown[] = []) {
    this.texts = texts
    this.values = values
  }

  /** Returns the statement's text. `placeholder` gets each parameter's number, from 1. */
  text(placeholder: (position: number) => string): string {
    return this.texts.reduce((text, next, position) => text + placeholder(position) + next)
  }
}

/** Splices in any `Sql`, and makes every other value a parameter. */
export function sql(strings: TemplateStringsArray, ...parts: unknown[]): Sql {
  const texts = [strings[0] as string]
  const values: unknown[] = []
  parts.forEach((part, index) => {
    const inner = part instanceof Sql ? part : new Sql(['', ''], [part])
    texts[texts.length - 1] += inner.texts[0] as string
    texts.push(...inner.texts.slice(1))
    values.push(...inner.values)
    texts[texts.length - 1] += strings[index + 1] as string
  })
  return new Sql(texts, values)
}

/** Makes SQL from text, with no escaping. Never pass a user's value. */
export const raw = (text: string) => new Sql([text])
