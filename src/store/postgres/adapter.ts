import type { Row } from '../database.js'
import type { Sql } from '../sql.js'
import type { Connections } from './connections.js'

/** Two statements that return no rows. They must run right before and right after another statement, or not at all. */
export interface Bracket {
  readonly before: Sql
  readonly after: Sql
}

/** Joins the store to a PostgreSQL library, whose transactions have the type `Tx`. */
export interface PostgresAdapter<Tx> {
  /**
   * Begins a transaction, runs `setUp` (several statements, with no parameters), runs `work`, and commits. A throw
   * rolls back.
   */
  transaction<Result>(setUp: Sql, work: (tx: Tx) => Promise<Result>): Promise<Result>
  /**
   * Like `transaction`, but sends `first` with BEGIN, and the statements that `work` resolves to with COMMIT. Without
   * this method, `idempotent` and `once` take more round trips.
   */
  transactionWith?(first: Sql, work: (tx: Tx, rows: Row[]) => Promise<Sql[]>): Promise<void>
  /**
   * Runs a statement, and resolves to its rows with the columns' own names. Without `tx`, the statement may run on any
   * connection to the primary.
   */
  query(statement: Sql, tx?: Tx, bracket?: Bracket): Promise<Row[]>
  /** Whether `candidate` is a transaction of this library that is still open. */
  isTransaction(candidate: unknown): boolean
  /** Whether `transaction` notices a COMMIT that is answered with ROLLBACK, and `isTransaction` one that has ended. */
  readonly checksCommit?: true
  /** The state of the adapter's pool. Only the package's own adapters provide it. */
  readonly connections?: Connections | undefined
}

/** Returns an error's SQLSTATE. Drizzle, Sequelize and Prisma each wrap the driver's error in their own way. */
export function codeOf(error: unknown): string {
  const { code, cause, original, meta } = Object(error)
  const fromPrisma = (meta?.driverAdapterError?.cause ?? cause)?.originalCode
  return fromPrisma ?? code ?? (cause ?? original)?.code ?? ''
}
