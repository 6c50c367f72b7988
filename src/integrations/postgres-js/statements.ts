// Runs the store's statements on postgres.js, out of reach of the user's transforms and parsers.
import type { Row } from '../../store/database.js'
import type { Bracket } from '../../store/postgres/adapter.js'
import { textOf } from '../../store/postgres/client.js'
import { postgresSchema } from '../../store/postgres/index.js'
import type { Sql } from '../../store/sql.js'

interface RawResult extends Array<(Buffer | null)[]> {
  command?: string
  columns?: { name: string; type: number }[] | null
}

export interface Query extends Promise<RawResult> {
  raw(): Query
  /** Version 3 of postgres.js lacks this method. */
  transform?(isOn: false): Query
  /** This private field hands the query to its connection, a microtask after the query is first awaited. */
  handler(query: Query): void
  reject(error: unknown): void
  cursorFn?: unknown
}

/** The `sql` of a pool, of a transaction or of a savepoint. */
export interface PostgresJsHandle {
  unsafe(text: string, values?: unknown[], options?: { prepare: false }): Query
}

export type Rename = (column: string) => string
/** Maps the name that the user's transform gives each column of a statement to the store's own name for that column. */
type NamesIn = (statement: Sql) => Map<string, string>

/** The parsers, by type oid, for the values that pg also converts from text. */
const PARSERS: Record<number, (text: string) => unknown> = {
  16: (text) => text === 't',
  21: Number,
  23: Number,
  114: JSON.parse,
  700: Number,
  701: Number,
  3802: JSON.parse,
}

/**
 * postgres.js keeps the order of statements that are made in one synchronous step, so no statement of the user's comes
 * into the bracket.
 */
export async function run(
  handle: PostgresJsHandle,
  statement: Sql,
  bracket?: Bracket,
  namesIn?: NamesIn,
): Promise<Row[]> {
  const statements = bracket ? [bracket.before, statement, bracket.after] : [statement]
  const answers = await Promise.all(statements.map((each) => rawQuery(handle, each)))
  const answer = answers[bracket ? 1 : 0] as RawResult
  const original = answer.length > 0 ? namesIn?.(statement) : undefined
  const columns = answer.columns ?? []
  return Array.from(answer, (values) =>
    Object.fromEntries(
      columns.map(({ name, type }, index) => {
        const text = values[index]?.toString()
        return [original?.get(name) ?? name, text === undefined ? null : (PARSERS[type] ?? String)(text)]
      }),
    ),
  )
}

/** The statement is unnamed, so that it does not outlive its transaction behind PgBouncer. */
function rawQuery(handle: PostgresJsHandle, statement: Sql): Query {
  const values = statement.values.map((value) => value ?? null)
  const query = handle.unsafe(textOf(statement), values, { prepare: false }).raw()
  return query.transform?.(false) ?? query
}

/**
 * Version 3 renames even a raw result's columns. Every column that the store reads is a word of the statement or of the
 * schema, so renaming those words gives the mapping back.
 */
export function originalNames(rename: Rename): NamesIn {
  const pairsIn = (text: string) =>
    [...new Set(text.match(/\b[a-z_][a-z\d_]*\b/g))].map((word) => [rename(word), word] as const)
  const inSchema = pairsIn(postgresSchema())
  return (statement) => new Map([...inSchema, ...pairsIn(textOf(statement))])
}
