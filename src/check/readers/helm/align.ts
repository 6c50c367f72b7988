/** The table that aligns two texts has a cell for each pair of lines, so long texts are not aligned. */
const MAX_CELLS = 4_000_000
const MAX_LINE_LENGTH = 1000

/**
 * Returns, for each line of Helm's output, the index of the template line that wrote it. The index is undefined for a
 * line that an action such as `toYaml` or `include` wrote whole. Helm keeps no such record, so the result is the best
 * match that keeps the lines in order.
 */
export function alignLines(output: readonly string[], template: readonly string[]): (number | undefined)[] {
  const origins = new Array<number | undefined>(output.length).fill(undefined)
  const width = template.length + 1
  if ((output.length + 1) * width > MAX_CELLS) return origins
  const patterns = template.map(literalsOf)
  const weightOf = (row: number, column: number) => weigh(output[row] as string, patterns[column] as string[])
  const table = new Uint32Array((output.length + 1) * width)
  const best = (row: number, column: number) => table[row * width + column] as number
  for (let row = output.length - 1; row >= 0; row--) {
    for (let column = template.length - 1; column >= 0; column--) {
      const paired = weightOf(row, column) + best(row + 1, column + 1)
      table[row * width + column] = Math.max(paired, best(row + 1, column), best(row, column + 1))
    }
  }
  for (let row = 0, column = 0; row < output.length && column < template.length; ) {
    const weight = weightOf(row, column)
    if (weight > 0 && best(row, column) === weight + best(row + 1, column + 1)) origins[row++] = column++
    else if (best(row, column) === best(row + 1, column)) row++
    else column++
  }
  return origins
}

/** Returns the pieces of text around a line's actions, or nothing for a line that has only actions. */
function literalsOf(line: string): string[] {
  const literals = line
    .slice(0, MAX_LINE_LENGTH)
    .split(/\{\{.*?(?:\}\}|$)/)
    .map((literal) => literal.trimEnd())
  return literals.join('').trim() === '' ? [] : literals
}

/** Scores how well an output line fits a template line's literals: 0 for no match, and highest for an equal line. */
function weigh(line: string, literals: readonly string[]): number {
  const [first] = literals
  if (first === undefined || !line.startsWith(first)) return 0
  if (literals.length === 1) return line.trimEnd() === first ? 3 : 0
  let offset = 0
  for (const literal of literals) {
    const found = line.indexOf(literal, offset)
    if (found === -1) return 0
    offset = found + literal.length
  }
  return 2
}
