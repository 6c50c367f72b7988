/** Returns a count with its noun, as in `1 job` or `2 jobs`. */
export function plural(count: number, one: string, many = `${one}s`): string {
  return `${count} ${count === 1 ? one : many}`
}

/** Splits the list in an environment variable at its commas and spaces. */
export function splitList(text: string): string[] {
  return text.match(/[^\s,]+/g) ?? []
}
