import { parseEnv } from 'node:util'
import { type Fact, type SourcePlace, stated, unknown } from '../fact.js'

export type Variables = ReadonlyMap<string, Fact<string>>

/** Values that double one another could otherwise fill the memory. */
const MAX_VALUE_LENGTH = 8192
const REFERENCE = /\$(?:\$|([A-Za-z_]\w*)|\{(\w+)(?:(:?)([-+?])((?:[^{}]|\{[^{}]*\})*))?\})/g

/** Substitutes as Compose and Dockerfiles do. A reference that has no value or default stays as written. */
export function interpolate(source: string, variables: Variables): { text: string; complete: boolean } {
  if (source.length > MAX_VALUE_LENGTH) return { text: source, complete: !source.includes('$') }
  let complete = true
  const text = source.replace(REFERENCE, (whole, bare, braced, colon, operator, operand) => {
    if (whole === '$$') return '$'
    const variable = variables.get(bare ?? braced)
    const isSet = variable && !(colon && variable.value === '')
    if (operator === '+' && !isSet) return ''
    if (operator === '+' || (operator === '-' && !isSet)) {
      const inner = interpolate(operand, variables)
      complete &&= inner.complete
      return inner.text
    }
    complete &&= variable?.value !== undefined
    return variable?.value ?? whole
  })
  return { text, complete }
}

/** Substitutes variables, and returns an unknown fact unless every reference has a value. */
export function interpolated(source: string, at: SourcePlace, variables: Variables): Fact<string> {
  const { text, complete } = interpolate(source, variables)
  return complete && text.length <= MAX_VALUE_LENGTH && !text.includes('{{')
    ? stated(text, at)
    : unknown('set by a variable', at)
}

export function parseEnvFile(file: string, text: string): Variables {
  const lines = new Map(
    text.split('\n').map((line, index) => [
      line
        .split('=')[0]
        ?.trim()
        .replace(/^export /, ''),
      index,
    ]),
  )
  const values = Object.entries(parseEnv(text)).map(([name, value = '']) => ({
    name,
    value,
    index: lines.get(name) ?? 0,
  }))
  const variables = new Map<string, Fact<string>>()
  for (const { name, value, index } of values.sort((a, b) => a.index - b.index)) {
    variables.set(name, interpolated(value, { file, line: index + 1 }, variables))
  }
  return variables
}

/** Splits the text at its first `=`. Text with no `=` has no key. */
export function splitPair(text: string): [key: string | undefined, value: string] {
  const equals = text.indexOf('=')
  return [equals === -1 ? undefined : text.slice(0, equals), text.slice(equals + 1)]
}
