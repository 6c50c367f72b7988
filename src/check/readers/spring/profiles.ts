import type { PropertyLayer } from './documents.js'
import type { Settings } from './settings.js'

const MAX_EXPRESSION_TOKENS = 200

/** Lists the active profiles, of which later ones win. Returns undefined if they are not known. */
export function activeProfiles(settings: Settings): string[] | undefined {
  if (['active', 'include'].some((key) => settings.get(`spring.profiles.${key}`)?.how === 'unknown')) return undefined
  const named = [...settings.list('spring.profiles.include'), ...settings.list('spring.profiles.active')]
  const fallback = settings.list('spring.profiles.default')
  const pending = (named.length > 0 ? named : fallback.length > 0 ? fallback : ['default']).toReversed()
  const profiles = new Set<string>()
  for (let profile = pending.pop(); profile !== undefined; profile = pending.pop()) {
    if (profiles.has(profile)) continue
    profiles.add(profile)
    for (const member of settings.list(`spring.profiles.group.${profile}`).toReversed()) pending.push(member)
  }
  return [...profiles]
}

/** Returns the profile expression under which a document applies. Before Boot 2.4, its key is `spring.profiles`. */
export function profileExpressionOf({ properties }: PropertyLayer): string | undefined {
  return (properties.get('spring.config.activate.onprofile') ?? properties.get('spring.profiles'))?.text.value
}

/** Evaluates `a, b`, `a | b`, `a & b`, `!a` and brackets. Returns undefined for any other expression. */
export function matchesProfiles(expression: string, profiles: readonly string[]): boolean | undefined {
  const tokens = expression.match(/[!&|,()]|[^\s!&|,()]+/g) ?? []
  if (tokens.length > MAX_EXPRESSION_TOKENS || expression.includes('${')) return undefined
  function any(): boolean {
    let result = all()
    while (take('|') || take(',')) result = all() || result
    return result
  }
  function all(): boolean {
    let result = one()
    while (take('&')) result = one() && result
    return result
  }
  function one(): boolean {
    if (take('!')) return !one()
    if (!take('(')) return profiles.includes(tokens.shift() ?? '')
    const result = any()
    take(')')
    return result
  }
  function take(token: string): boolean {
    return tokens[0] === token && tokens.shift() !== undefined
  }
  const result = any()
  return tokens.length === 0 ? result : undefined
}
