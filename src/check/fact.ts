export interface SourcePlace {
  /** The path from the root, with forward slashes, or `<stdin>` for standard input. */
  readonly file: string
  /** Lines are counted from 1. */
  readonly line: number
}

/**
 * A value together with its origin: a file states it, it is a default, or it is unknown. Times are milliseconds. `why`
 * is shown to the user, and never quotes a value.
 */
export type Fact<Value> =
  | { readonly how: 'stated'; readonly value: Value; readonly at: SourcePlace }
  | { readonly how: 'default'; readonly value: Value; readonly at?: undefined; readonly why: string }
  | {
      readonly how: 'unknown'
      readonly value?: undefined
      readonly at?: SourcePlace | undefined
      readonly why: string
      readonly atLeast?: number
    }

export function stated<Value>(value: Value, at: SourcePlace): Fact<Value> {
  return { how: 'stated', value, at }
}

/** `why` names whose default it is, as in "Kubernetes default". */
export function byDefault<Value>(value: Value, why: string): Fact<Value> {
  return { how: 'default', value, why }
}

export function unknown(why: string, at?: SourcePlace): Fact<never> {
  return { how: 'unknown', why, at }
}

/** Returns the known minimum of an unknown time, if it has one, for use in a sum that can only grow. */
export function lowerBound(fact: Fact<number>): Fact<number> {
  return fact.how === 'unknown' && fact.atLeast && fact.at ? stated(fact.atLeast, fact.at) : fact
}

export function describePlace({ file, line }: SourcePlace): string {
  return `${file}:${line}`
}

export function describeOrigin(fact: Fact<unknown>): string {
  if (fact.how === 'stated') return describePlace(fact.at)
  return fact.at ? `${fact.why}, ${describePlace(fact.at)}` : fact.why
}
