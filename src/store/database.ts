import { LameduckError } from '../common/errors.js'
import type { Sql } from './sql.js'

export type Row = Record<string, unknown>

/** The mode is `sync` for SQLite, whose callbacks and `tx` methods are synchronous, and `async` for PostgreSQL. */
export type StoreMode = 'sync' | 'async'

/**
 * A callback that runs in a transaction. On SQLite an `await` would let other requests' writes join the transaction, so
 * a promise is refused.
 */
export type InTransaction<Tx, Result, M extends StoreMode> = M extends 'sync'
  ? (tx: Tx) => Result & (Result extends PromiseLike<unknown> ? 'SQLite callbacks must be synchronous' : unknown)
  : (tx: Tx) => Result | PromiseLike<Result>

/** What `publish` and `enqueue` return: ids on SQLite, and a promise of the ids on PostgreSQL. */
export type WriteResult<M extends StoreMode, Ids = string> = M extends 'sync' ? Ids : Promise<Ids>

/**
 * Database work that is written once for synchronous and asynchronous drivers. The generator yields a statement to get
 * its rows, or a user's callback to get its result.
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

/**
 * A lock that a transaction will take. Other transactions of this process wait for its name without holding a
 * connection.
 */
export interface ContendedLock {
  readonly name: string
  /** Returns the error for a transaction that has waited for `lockTimeout`. */
  busy(): Error
}

/** The SQL that differs between databases. */
export interface SqlDialect {
  readonly name: 'postgres' | 'sqlite'
  /** The time in milliseconds since 1970, on the database's clock, which all replicas share. */
  readonly now: Sql
  /** A random number from 0 up to 1, which is new for each row. */
  readonly random: Sql
  /** The clause that makes a SELECT lock its rows, and skip rows that are already locked. */
  readonly skipLocked: Sql
  /** A hidden column that names a row for the length of one statement. */
  readonly rowAddress: string
  readonly types: { readonly id: string; readonly sequence: string }
  /**
   * Selects a row if the table is in `schema`, or is on the search path when no schema is given. The column `home` is
   * the table's schema, quoted for use in SQL.
   */
  findTable(name: string, schema?: string): Sql
  /** Makes this transaction look for tables in the schema `home`, and create them there. */
  enterSchema(home: string): Sql | undefined
  /** Like `enterSchema`, but takes an unquoted name, and creates the schema if it is missing. */
  createSchema(schema: string): Sql | undefined
  /** Makes other migrations of these tables wait for this transaction. */
  lockSchema(prefix: string, schema?: string): Sql | undefined
  /**
   * Makes this transaction give up on a lock after `timeoutMs`, because other transactions queue behind a waiting one.
   */
  limitLockWait(timeoutMs: number): Sql | undefined
  /**
   * Statements that give a table, just created in an upgrade, the owner and grants of the table `model`. If the table
   * lacks `column`, it belongs to the user, and the statements fail the upgrade.
   */
  adoptTable(model: string, table: string, column: string): string[]
  /** A condition that takes the named lock for the rest of the transaction, and is then true. */
  takeLock(name: string): Sql
  limit(count: number): Sql
  isIn(column: Sql, values: readonly string[] | readonly number[]): Sql
  /** A table named `list`, with a row for each value. Its column `value` is text, or can be cast from it. */
  listOf(values: readonly string[] | readonly number[]): Sql
  /** The item at `index` of a `listOf` row whose value is a JSON array. */
  itemOfValue(index: number): Sql
  /** Selects and locks the ids of `table`'s rows that meet `where`, for one row of `ranges` after another, in `order`. */
  lockInRanges(table: Sql, where: Sql, order: Sql, limit: Sql): Sql
  isInQuery(column: Sql, query: Sql): Sql
  /** The text under `key` in `map`, or NULL. Keys hold only letters, digits and dashes. */
  lookUp(map: Record<string, string>, key: Sql): Sql
}

/** The end of a pipelined transaction's steps. The statement `last` returns no rows, and is sent with the COMMIT. */
export interface PipelinedEnding<Result> {
  readonly result: Result
  readonly last?: Sql
  /** Whether `last` switches to the store's role by itself, and so needs no statements around it. */
  readonly takesRole?: boolean
}

/** Transactions that save two round trips: the first statement is sent with BEGIN, and the last with COMMIT. */
export interface PipelinedTransactions<Tx> {
  /** The first statement must set these two values as `lock_timeout` and `idle_in_transaction_session_timeout`. */
  readonly lockTimeoutMs: number
  readonly idleTimeoutMs: number
  /** The role under which the store's statements run. */
  role(): string
  run<Result>(first: Sql, steps: (rows: Row[]) => Steps<Tx, PipelinedEnding<Result>>): Promise<Result>
}

/** The operations that the store needs from a database. PostgreSQL and SQLite each implement them. */
export interface Database<Tx> {
  readonly dialect: SqlDialect
  /**
   * Runs one short statement in a transaction of its own. The statement never waits behind the transactions that run
   * users' work.
   */
  query(statement: Sql): Promise<Row[]>
  /**
   * Runs steps that include a user's callback, at the user's isolation level. Resolves only once the commit has
   * succeeded.
   */
  transaction<Result>(steps: (tx: Tx) => Steps<Tx, Result>): Promise<Result>
  /** This is undefined for a driver that cannot pipeline statements. */
  readonly pipelined?: PipelinedTransactions<Tx> | undefined
  /** Calls `run` once this process's earlier calls for the same lock have settled. */
  runExclusively<Result>(lock: ContendedLock, run: () => Promise<Result>): Promise<Result>
  /**
   * Runs short steps that include no user's callback. Like `query`, it runs at READ COMMITTED and never waits behind
   * users' work.
   */
  ownTransaction<Result>(steps: (tx: Tx) => Steps<Tx, Result>): Promise<Result>
  /**
   * Runs steps in the caller's open transaction, and throws if `tx` is not one. The call is synchronous if the driver
   * is.
   */
  write<Result>(tx: Tx, steps: Steps<Tx, Result>): Result | Promise<Result>
  /**
   * Calls `listener` once the writes of `tx` are visible to others. For a transaction that the user began, the time is
   * a guess.
   */
  afterCommit(tx: Tx, listener: () => void): void
  /** Whether an error says that another transaction holds, or has just changed, the row. */
  isContention(error: unknown): boolean
  /**
   * Whether an error says only that the transaction's snapshot is too old, so that a new transaction can try at once.
   */
  isStale(error: unknown): boolean
}
