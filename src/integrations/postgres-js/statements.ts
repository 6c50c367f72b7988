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
  /** Version 3 lacks it. */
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
/** Gives the store's name for each column of a statement, by the name that the user's transform gives it. */
type NamesIn = (statement: Sql) => Map<string, string>

/** By the type's oid, these are the values that pg does not leave as text either. */
const PARSERS: Record<number, (text: string) => unknown> = {
  16: (text) => text === 't',
  21: Number,
  23: Number,
  114: JSON.parse,
  700: Number,
  701: Number,
  3802: JSON.parse,
}

/** postgres.js keeps the order of statements that are made in one step, so none of the user's comes into the bracket. */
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

/** It is unnamed, so that it does not outlive its transaction behind PgBouncer. */
function rawQuery(handle: PostgresJsHandle, statement: Sql): Query {
  const values = statement.values.map((value) => value ?? null)
  const query = handle.unsafe(textOf(statement), values, { prepare: false }).raw()
  return query.transform?.(false) ?? query
}

/** Version 3 renames even a raw result's columns. Each that the store reads is a word of its statement or its schema. */
export function originalNames(rename: Rename): NamesIn {
  const pairsIn = (text: string) =>
    [...new Set(text.match(/\b[a-z_][a-z\d_]*\b/g))].map((word) => [rename(word), word] as const)
  const inSchema = pairsIn(postgresSchema())
  return (statement) => new Map([...inSchema, ...pairsIn(textOf(statement))])
}
