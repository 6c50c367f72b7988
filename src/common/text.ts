export function plural(count: number, one: string, many = `${one}s`): string {
  return `${count} ${count === 1 ? one : many}`
}

/** The items of a list in an environment variable, which commas or spaces separate. */
export function splitList(text: string): string[] {
  return text.match(/[^\s,]+/g) ?? []
}
