// A job's priority is part of its id, because SQLite cannot add a column in a script that is safe to run twice. Such an
// id is a version 8 UUID, whose last five characters are the priority plus an offset, in decimal.
import { newId } from '../values.js'

export const MAX_PRIORITY = 32_767
const PRIORITY_OFFSET = 50_000
const VERSION_INDEX = 14
const DIGITS_INDEX = 31

/** Sort keys of two priorities are this far apart, which is more than any time in milliseconds. */
export const PRIORITY_SPAN = 2 ** 47

const DIGITS = `substr(id, ${DIGITS_INDEX + 1})`

/**
 * The SQL for the priority of a row in the jobs table. The expression must not fail on an id that a user's own SQL has
 * written.
 */
const PRIORITY = `(CASE WHEN substr(id, ${VERSION_INDEX + 1}, 1) <> '8' THEN 0
  WHEN length(id) = 36 AND ltrim(${DIGITS}, '0123456789') = '' THEN CAST(${DIGITS} AS integer) - ${PRIORITY_OFFSET} ELSE 0 END)`

/**
 * The SQL for a number that orders jobs by falling priority, and then by due time. An index holds this expression, so
 * it must never change.
 */
export const SORT_KEY = `(due_at - ${PRIORITY} * ${PRIORITY_SPAN})`

export function newJobId(priority: number): string {
  const id = newId()
  if (priority === 0) return id
  return `${id.slice(0, VERSION_INDEX)}8${id.slice(VERSION_INDEX + 1, DIGITS_INDEX)}${priority + PRIORITY_OFFSET}`
}

export function priorityOf(id: string): number {
  return id[VERSION_INDEX] === '8' ? Number(id.slice(DIGITS_INDEX)) - PRIORITY_OFFSET || 0 : 0
}
