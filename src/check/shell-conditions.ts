import type { CaseItem, CompoundList, Word } from 'unbash'

/** Gives the value of a variable or of a numbered argument, or undefined if the files do not show it. */
export type Lookup = (name: string) => string | undefined

/** Whether an `if` takes its branch. Anything but a lone comparison of two known texts gives undefined. */
export function holds({ commands }: CompoundList, lookup: Lookup): boolean | undefined {
  const test = commands.length === 1 ? commands[0]?.command : undefined
  if (test?.type === 'TestCommand' && test.expression.type === 'TestBinary') {
    const { left, operator, right } = test.expression
    return compare(left, operator, right, lookup)
  }
  if (test?.type !== 'Command' || !/^(\[|test)$/.test(test.name?.value ?? '')) return undefined
  const [left, operator, right, ...rest] = test.args.filter((each) => each.text !== ']')
  if (left?.type !== 'Word' || !operator || right?.type !== 'Word' || rest.length > 0) return undefined
  return compare(left, operator.text, right, lookup)
}

/** Whether a `case` on `word` matches this item. A pattern other than plain text or `*` gives undefined. */
export function fits(word: Word, { pattern }: CaseItem, lookup: Lookup): boolean | undefined {
  const results = pattern.map((each) => each.text === '*' || compare(word, '=', each, lookup))
  return results.includes(true) || (results.includes(undefined) ? undefined : false)
}

function compare(left: Word, operator: string, right: Word, lookup: Lookup): boolean | undefined {
  const [a, b] = [textOf(left, lookup), textOf(right, lookup)]
  if (a === undefined || b === undefined || !/^[=!]?=$/.test(operator)) return undefined
  return (a === b) === (operator !== '!=')
}

function textOf({ value }: Word, lookup: Lookup): string | undefined {
  const [, bare, braced, fallback] = /^\$(?:(\w+)|\{(\w+)(?::-([\w.-]*))?\})$/.exec(value) ?? []
  const name = bare ?? braced
  if (!name) return /^[\w./:-]*$/.test(value) ? value : undefined
  const text = lookup(name)
  return text === '' ? (fallback ?? '') : text
}
