/**
 * @typedef {{ text: string, isMet(value: number): boolean }} Target
 * @typedef {{ label: string, value: number, target?: Target, details?: Record<string, string | number> }} Row
 * @typedef {{ title: string, unit: string, digits?: number, rows: Row[], notes?: string[] }} Table
 */

export const atMost = (limit) => ({ text: `at most ${limit}`, isMet: (value) => value <= limit })
export const atLeast = (limit) => ({ text: `at least ${limit}`, isMet: (value) => value >= limit })
export const under = (limit) => ({ text: `under ${limit}`, isMet: (value) => value < limit })
export const exactly = (wanted) => ({ text: `${wanted}`, isMet: (value) => value === wanted })

/** @param {Table} table */
export function missesTarget({ rows }) {
  return rows.some(({ value, target }) => target && !target.isMet(value))
}

/**
 * Aligned Markdown, which reads in a terminal and can be pasted into a page.
 * @param {Table} table
 */
export function formatTable({ title, unit, digits = 0, rows, notes = [] }) {
  const detailNames = [...new Set(rows.flatMap(({ details = {} }) => Object.keys(details)))]
  const header = ['', unit, 'target', ...detailNames]
  const body = rows.map(({ label, value, target, details = {} }) => [
    label,
    value.toFixed(digits),
    target ? `${target.text}: ${target.isMet(value) ? 'met' : 'MISSED'}` : '',
    ...detailNames.map((name) => String(details[name] ?? '')),
  ])
  const widths = header.map((_, column) => Math.max(3, ...[header, ...body].map((cells) => cells[column].length)))
  const pad = (cell, column) => (column === 0 ? cell.padEnd(widths[column]) : cell.padStart(widths[column]))
  const line = (cells) => `| ${cells.map(pad).join(' | ')} |`
  const rule = widths.map((width, column) => (column === 0 ? '-' : ':').padStart(width, '-'))
  const lines = [header, rule, ...body].map(line)
  return [title, lines.join('\n'), ...notes].join('\n\n')
}
