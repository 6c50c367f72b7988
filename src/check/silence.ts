import type { Place } from './fact.js'
import type { Repository } from './files/repository.js'

const DIRECTIVE = /(?:#|\/\/|;)\s*lameduck-ignore\b:?((?:[ ,]+[a-z0-9-]+)*)/
const COMMENT_LINE = /^\s*(#|\/\/|;)/

/**
 * Whether a `lameduck-ignore` comment names the rule, or names none, on the line of one of these places or in the
 * comment lines right above it.
 */
export function silencer(repository: Repository): (rule: string, places: readonly Place[]) => boolean {
  const files = new Map<string, string[]>()
  function linesOf(file: string): string[] {
    if (!files.has(file)) {
      const text = repository.read(file) ?? ''
      files.set(file, text.includes('lameduck-ignore') ? text.split('\n') : [])
    }
    return files.get(file) as string[]
  }
  const names = (line: string | undefined, rule: string) => {
    const list = DIRECTIVE.exec(line ?? '')?.[1]
    return list !== undefined && (list === '' || list.split(/[ ,]+/).includes(rule))
  }
  return (rule, places) =>
    places.some(({ file, line }) => {
      const lines = linesOf(file)
      if (names(lines[line - 1], rule)) return true
      for (let above = line - 2; COMMENT_LINE.test(lines[above] ?? ''); above--)
        if (names(lines[above], rule)) return true
      return false
    })
}
