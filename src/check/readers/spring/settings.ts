import { type Fact, type SourcePlace, stated, unknown } from '../../fact.js'
import { INVISIBLE_SPACE } from '../../files/invisible-space.js'
import { canonical, type Property, type PropertyLayer } from './documents.js'

/** This limit ends placeholders that refer to themselves or that multiply. */
const MAX_PLACEHOLDERS = 50

export interface ActiveLayer extends PropertyLayer {
  /** The layer applies only under certain profiles, and the active profiles are not known. */
  readonly mayNotApply?: boolean
}

/** Looks up keys as a Spring application would. */
export class Settings {
  /** Later layers win. */
  readonly layers: readonly ActiveLayer[]
  /** The properties that have been looked up, directly or by a placeholder. */
  readonly used = new Set<Property>()
  readonly #moreEnv: SourcePlace | undefined

  constructor(layers: readonly ActiveLayer[], moreEnv?: SourcePlace) {
    this.layers = layers
    this.#moreEnv = moreEnv
  }

  /** Returns a key's value, or undefined if the key is not set or is empty. */
  get(key: string): Fact<string> | undefined {
    const fact = this.#resolve(key, { left: MAX_PLACEHOLDERS })
    return fact?.value === '' ? undefined : fact
  }

  /** Returns the items of a list property, leaving out any that are unknown. */
  list(key: string): string[] {
    const parts = [key, ...[0, 1, 2, 3].map((index) => `${key}[${index}]`)].map((each) => this.get(each)?.value ?? '')
    return parts.flatMap((part) => part.split(',').map((each) => each.trim())).filter(Boolean)
  }

  #resolve(key: string, allowance: { left: number }): Fact<string> | undefined {
    for (const layer of this.layers.toReversed()) {
      if (layer.unseen) return unknown('it may be set in configuration that is not here', layer.unseen)
      if (layer.unreadable) {
        const { file, line } = layer.unreadable
        return unknown('a configuration file could not be read', { file, line })
      }
      const property = propertyIn(layer, key)
      if (!property) continue
      this.used.add(property)
      const { text } = property
      if (layer.mayNotApply) return unknown('it depends on which profiles are active', text.at)
      return text.how === 'stated' ? this.#expand(text.value, text.at, allowance) : text
    }
    return undefined
  }

  #expand(text: string, at: SourcePlace, allowance: { left: number }): Fact<string> {
    const placeholder = firstPlaceholder(text)
    if (!placeholder) return /\$[({]|#\{|\{\{/.test(text) ? unknown('it is computed', at) : stated(trimmed(text), at)
    if (allowance.left-- <= 0) return unknown('its placeholders do not end', at)
    const { before, name, fallback, after } = placeholder
    const found = this.#resolve(name, allowance)
    if (found?.how === 'unknown') return found
    if (!found && fallback === undefined) return unknown('a placeholder has no value here', at)
    if (!found && this.#moreEnv) return unknown('its placeholder may be among unread variables', this.#moreEnv)
    return this.#expand(before + (found?.value ?? fallback) + after, found?.at ?? at, allowance)
  }
}

/** A variable may spell a dash as nothing, or as an underscore. */
function propertyIn({ properties, isEnvironment }: PropertyLayer, key: string): Property | undefined {
  if (!isEnvironment) return properties.get(canonical(key))
  return properties.get(variableKey(key)) ?? properties.get(variableKey(key.replaceAll('-', '_')))
}

export function variableKey(name: string): string {
  return canonical(name.replaceAll('_', '.'))
}

/** A no-break space stays, as it does for Spring. */
function trimmed(text: string): string {
  return INVISIBLE_SPACE.test(text) ? text : text.trim()
}

function firstPlaceholder(text: string) {
  const start = text.indexOf('${')
  if (start === -1) return undefined
  for (let end = start + 2, depth = 1; end < text.length; end++) {
    if (text[end] === '{') depth++
    if (text[end] !== '}' || --depth > 0) continue
    const [name = '', ...rest] = text.slice(start + 2, end).split(':')
    const fallback = rest.length > 0 ? rest.join(':') : undefined
    return { before: text.slice(0, start), name, fallback, after: text.slice(end + 1) }
  }
  return undefined
}
