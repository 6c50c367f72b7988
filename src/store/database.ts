import { LameduckError } from '../common/errors.js'
import type { Sql } from './sql.js'

export type Row = Record<string, unknown>

/** `sync` for SQLite, whose callbacks and `tx` methods are synchronous. */
export type StoreMode = 'sync' | 'async'

/** On SQLite an `await` would let other requests' writes join the transaction, so a promise is refused. */
export type InTransaction<Tx, Result, M extends StoreMode> = M extends 'sync'
  ? (tx: Tx) => Result & (Result extends PromiseLike<unknown> ? 'SQLite callbacks must be synchronous' : unknown)
  : (tx: Tx) => Result | PromiseLike<Result>

/** What `publish` and `enqueue` return: ids on SQLite, and a promise of the ids on PostgreSQL. */
export type WriteResult<M extends StoreMode, Ids = string> = M extends 'sync' ? Ids : Promise<Ids>

/**
 * Database work, written once for synchronous and asynchronous drivers. It yields a statement to get its rows, or a
 * function of the user's to get its result.
 */
export type Steps<Tx, Result> = Generator<Sql | ((tx: Tx) => unknown), Result, unknown>

export function* rowsOf(statement: Sql): Generator<Sql, Row[], unknown> {
  return (yield statement) as Row[]
}

/** Calls a user's callback in the transaction, and returns what the callback returned or resolved to. */
export function* resultOf<Tx, Result>(work: (tx: Tx) => unknown): Steps<Tx, Result> {
  return (yield work) as Result
}

export function* runAndReturn<Result>(statement: Sql, result: Result): Generator<Sql, Result, unknown> {
  yield statement
  return result
}

export function nestedTransaction(): LameduckError {
  return new LameduckError(
    'LAMEDUCK_NESTED_TRANSACTION',
    "Inside a transaction's callback only publish and enqueue may be called, with its tx. Make other calls outside.",
  )
}

export function transactionEnded(): LameduckError {
  const message = 'This transaction has ended. Finish every statement inside its callback.'
  return new LameduckError('LAMEDUCK_NOT_A_TRANSACTION', message)
}

/** Names what a transaction will lock, so that this process's others can wait for it without a connection. */
export interface ContendedLock {
  readonly name: string
  /** Gives the error for one that has waited for `lockTimeout`. */
  busy(): Error
}

/** The SQL that differs between databases. */
export interface SqlDialect {
  readonly name: 'postgres' | 'sqlite'
  /** Milliseconds since 1970 on the database's clock, which all replicas share. */
  readonly now: Sql
  /** From 0 up to 1, for each row. */
  readonly random: Sql
  /** Ends a SELECT: locks its rows, and passes over those that are locked. */
  readonly skipLocked: Sql
  /** A hidden column that names a row for the length of one statement. */
  readonly rowAddress: string
  readonly types: { readonly id: string; readonly sequence: string }
  /**
   * Gives a row if the table is in `schema`, or without one, on the search path. Its `home` is the table's schema,
   * ready to be written in SQL.
   */
  findTable(name: string, schema?: string): Sql
  /** Makes this transaction look for tables in that schema, and create them there. */
  enterSchema(home: string): Sql | undefined
  /** Like `enterSchema`, for a name as the user gave it. It creates the schema if that is missing. */
  createSchema(schema: string): Sql | undefined
  /** Makes other migrations of these tables wait for this transaction. */
  lockSchema(prefix: string, schema?: string): Sql | undefined
  /** Makes this transaction give up on a lock after that time, where others would queue behind its wait. */
  limitLockWait(timeoutMs: number): Sql | undefined
  /**
   * Follows the creation of a table in an upgrade, and gives it the owner and grants of `model`. A table without
   * `column` was there before, is not the store's, and fails the upgrade.
   */
  adoptTable(model: string, table: string, column: string): string[]
  /** A condition that is true, once it has taken the lock of this name for the rest of the transaction. */
  takeLock(name: string): Sql
  limit(count: number): Sql
  isIn(column: Sql, values: readonly string[] | readonly number[]): Sql
  /** A table named `list`, with a row for each value. Its column `value` is text, or can be cast from it. */
  listOf(values: readonly string[] | readonly number[]): Sql
  /** In a row of `listOf` whose value is a JSON array, the item at this index. */
  itemOfValue(index: number): Sql
  /** Selects and locks the ids of `table`'s rows that meet `where`, for one row of `ranges` after another, in `order`. */
  lockInRanges(table: Sql, where: Sql, order: Sql, limit: Sql): Sql
  isInQuery(column: Sql, query: Sql): Sql
  /** The text under `key` in `map`, or NULL. Keys hold only letters, digits and dashes. */
  lookUp(map: Record<string, string>, key: Sql): Sql
}

/** How the steps of a short transaction end. `last` gives no rows, and is sent with the COMMIT. */
export interface PipelinedEnding<Result> {
  readonly result: Result
  readonly last?: Sql
  /** Whether `last` takes the store's role by itself, and so needs no statements around it. */
  readonly takesRole?: boolean
}

/** Transactions for a user's work whose first statement goes with BEGIN, and whose last goes with COMMIT. */
export interface PipelinedTransactions<Tx> {
  /** The first statement must set these as `lock_timeout` and `idle_in_transaction_session_timeout`. */
  readonly lockTimeoutMs: number
  readonly idleTimeoutMs: number
  /** The role under which the store's statements run. */
  role(): string
  run<Result>(first: Sql, steps: (rows: Row[]) => Steps<Tx, PipelinedEnding<Result>>): Promise<Result>
}

export interface Database<Tx> {
  readonly dialect: SqlDialect
  /** One short statement, in a transaction of its own. It never waits behind the transactions that run users' work. */
  query(statement: Sql): Promise<Row[]>
  /** For steps that run a user's work, at the user's isolation level. Resolves only once the commit has succeeded. */
  transaction<Result>(steps: (tx: Tx) => Steps<Tx, Result>): Promise<Result>
  /** Only some drivers have these. */
  readonly pipelined?: PipelinedTransactions<Tx> | undefined
  /** Calls `run` once this process's earlier calls for the same contest have settled. */
  runExclusively<Result>(lock: ContendedLock, run: () => Promise<Result>): Promise<Result>
  /** For short steps that are all the store's own. Like `query`, it reads what is committed and never waits behind users' work. */
  ownTransaction<Result>(steps: (tx: Tx) => Steps<Tx, Result>): Promise<Result>
  /** Runs statements in the caller's transaction. Refuses anything that is not one. Synchronous if the driver is. */
  write<Result>(tx: Tx, steps: Steps<Tx, Result>): Result | Promise<Result>
  /** Calls `listener` once what `tx` has written can be seen, as far as that can be known. */
  afterCommit(tx: Tx, listener: () => void): void
  /** Whether an error says that another transaction holds, or has just changed, the row. */
  isContention(error: unknown): boolean
  /** Whether it is only that the transaction's snapshot is too old, so that a new transaction can go on at once. */
  isStale(error: unknown): boolean
}
