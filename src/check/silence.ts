import type { Place } from './fact.js'
import type { Repository } from './files/repository.js'

const DIRECTIVE = /(?:#|\/\/|;)\s*lameduck-ignore\b:?((?:[ ,]+[a-z0-9-]+)*)/
const COMMENT_LINE = /^\s*(#|\/\/|;)/

/**
 * Whether a `lameduck-ignore` comment names the rule, or names none, on or right above the line of one of these
 * places, or of a key that encloses it.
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
      // Upward through the line itself and each key that encloses it, with the comments right above them.
      let indent = Number.POSITIVE_INFINITY
      let attached = false
      for (let index = Math.min(line, lines.length) - 1; index >= 0 && (indent > 0 || attached); index--) {
        const text = lines[index] as string
        const depth = text.search(/[^\s-]/)
        if (!COMMENT_LINE.test(text)) {
          // A list item's own line counts as outside the keys that follow it.
          const own = /^\s*- /.test(text) ? depth - 1 : depth
          attached = depth !== -1 && own < indent
          if (attached) indent = own
        }
        if (attached && names(text, rule)) return true
      }
      return false
    })
}
