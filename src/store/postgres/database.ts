import { AsyncLocalStorage } from 'node:async_hooks'
import { LameduckError } from '../../common/errors.js'
import {
  type ContendedLock,
  type Database,
  nestedTransaction,
  type PipelinedEnding,
  type PipelinedTransactions,
  type Row,
  rowsOf,
  type Steps,
} from '../database.js'
import { raw, Sql, sql } from '../sql.js'
import { type Bracket, codeOf, type PostgresAdapter } from './adapter.js'
import { POSTGRES } from './dialect.js'
import { Semaphore } from './semaphore.js'
import { OWN_STATEMENT } from './silent-connections.js'

const SERIALIZATION_FAILURE = '40001'
const LOCK_NOT_AVAILABLE = '55P03'
/** These codes are in_failed_sql_transaction and no_active_sql_transaction. */
const ENDED = ['25P02', '25P01']
/** This statement fails in a transaction that has failed, and outside a transaction. */
const CHECK_STILL_OPEN = raw('SAVEPOINT lameduck_check')
/**
 * The store cannot see the commit of a transaction that the user began, but that commit usually follows within this
 * time.
 */
const FOREIGN_COMMIT_MS = 5

const READ_SESSION = raw(`SELECT current_setting('role') AS role, CAST(session_user AS text) AS login,
  current_setting('default_transaction_isolation') AS isolation`)

/** The user's callback that the running code descends from. `pool` is cleared when the callback ends. */
const callbacks = new AsyncLocalStorage<{ pool: object | undefined }>()

export function rolledBack(cause?: unknown): LameduckError {
  const message =
    'The transaction failed or ended inside its callback. Let database errors pass, or use a savepoint, and do not commit.'
  return new LameduckError('LAMEDUCK_ROLLED_BACK', message, { cause })
}

export function notATransaction(): LameduckError {
  return new LameduckError(
    'LAMEDUCK_NOT_A_TRANSACTION',
    'This needs an open transaction, not a pool or an idle connection. Call it in store.transaction((tx) => …).',
  )
}

export class PostgresDatabase<Tx> implements Database<Tx> {
  readonly dialect = POSTGRES
  readonly pipelined: PipelinedTransactions<Tx> | undefined
  readonly #adapter: PostgresAdapter<Tx>
  readonly #lockTimeoutMs: number
  readonly #setUp: Sql
  readonly #ownSetUp: Sql
  readonly #listeners = new Map<Tx, (() => void)[]>()
  readonly #locks = new Map<string, Semaphore>()
  #strictByDefault = false
  #role = 'none'
  #asOwnRole: Bracket

  constructor(adapter: PostgresAdapter<Tx>, lockTimeout: number, idleTimeout: number) {
    this.#adapter = adapter
    this.#lockTimeoutMs = lockTimeout
    // Both settings are local to the transaction, as a transaction pooler needs. The idle timeout frees the locks of a
    // node that has vanished.
    this.#setUp = raw(
      `SET LOCAL lock_timeout = ${lockTimeout}; SET LOCAL idle_in_transaction_session_timeout = ${idleTimeout}`,
    )
    this.#ownSetUp = sql`SET TRANSACTION ISOLATION LEVEL READ COMMITTED; ${this.#setUp}`
    this.#asOwnRole = roleBracket(raw('true'), 'none')
    this.pipelined = adapter.transactionWith && {
      lockTimeoutMs: lockTimeout,
      idleTimeoutMs: idleTimeout,
      role: () => this.#role,
      run: (first, steps) => this.#withSpareConnection(() => this.#transactPipelined(first, steps)),
    }
  }

  /**
   * Reads the session's role and isolation level. It uses a transaction because only there can an adapter find out that
   * its library is unsupported, which should fail at start-up.
   */
  async readSession(): Promise<void> {
    const [{ role, login, isolation }] = (await this.ownTransaction(() => rowsOf(READ_SESSION))) as [Row]
    this.#strictByDefault = isolation !== 'read committed'
    this.#role = String(role)
    // A client from another pool may have logged in as someone who cannot take this role.
    this.#asOwnRole = roleBracket(sql`session_user <> ${login}`, role)
  }

  async query(statement: Sql): Promise<Row[]> {
    if (this.#strictByDefault) return this.ownTransaction(() => rowsOf(statement))
    this.#enter()
    try {
      return await this.#adapter.query(sql`${raw(OWN_STATEMENT)}${statement}`)
    } catch (error) {
      if (codeOf(error) !== SERIALIZATION_FAILURE) throw error
      // The default has become stricter since the store was opened.
      this.#strictByDefault = true
      return this.query(statement)
    }
  }

  async transaction<Result>(steps: (tx: Tx) => Steps<Tx, Result>): Promise<Result> {
    return this.#withSpareConnection(() =>
      this.#transact((work) => this.#adapter.transaction(this.#setUp, work), steps),
    )
  }

  async runExclusively<Result>(lock: ContendedLock, run: () => Promise<Result>): Promise<Result> {
    this.#enter()
    const semaphore = this.#locks.get(lock.name) ?? new Semaphore(1)
    this.#locks.set(lock.name, semaphore)
    try {
      return await semaphore.run(this.#lockTimeoutMs, lock.busy, run)
    } finally {
      if (semaphore.isUnused && this.#locks.get(lock.name) === semaphore) this.#locks.delete(lock.name)
    }
  }

  async ownTransaction<Result>(steps: (tx: Tx) => Steps<Tx, Result>): Promise<Result> {
    this.#enter()
    return this.#transact((work) => this.#adapter.transaction(this.#ownSetUp, work), steps)
  }

  write<Result>(tx: Tx, steps: Steps<Tx, Result>): Promise<Result> {
    if (!this.#listeners.has(tx) && !this.#adapter.isTransaction(tx)) throw notATransaction()
    return this.#drive(tx, steps, this.#asOwnRole)
  }

  afterCommit(tx: Tx, listener: () => void): void {
    const listeners = this.#listeners.get(tx)
    if (listeners) listeners.push(listener)
    else setTimeout(listener, FOREIGN_COMMIT_MS).unref()
  }

  isContention(error: unknown): boolean {
    return [LOCK_NOT_AVAILABLE, SERIALIZATION_FAILURE].includes(codeOf(error))
  }

  isStale(error: unknown): boolean {
    return codeOf(error) === SERIALIZATION_FAILURE
  }

  /**
   * Identifies the pool. The value is the same for stores that share a pool. Prisma shows its pool only once it has
   * begun a transaction.
   */
  get #pool(): object {
    return this.#adapter.connections ?? this.#adapter
  }

  /**
   * Refuses a call from inside a callback on the same pool. Such a call could wait for ever for a second connection,
   * once callbacks held all the others.
   */
  #enter(): void {
    if (callbacks.getStore()?.pool === this.#pool) throw nestedTransaction()
    this.#adapter.connections?.watch()
  }

  #withSpareConnection<Result>(transact: () => Promise<Result>): Promise<Result> {
    this.#enter()
    return this.#adapter.connections?.withSpareConnection(transact) ?? transact()
  }

  async #transactPipelined<Result>(
    first: Sql,
    steps: (rows: Row[]) => Steps<Tx, PipelinedEnding<Result>>,
  ): Promise<Result> {
    let ending!: PipelinedEnding<Result>
    const lastStatements = (given: PipelinedEnding<Result>) => {
      ending = given
      const { last, takesRole } = ending
      if (!last) return []
      return takesRole ? [last] : [this.#asOwnRole.before, last, this.#asOwnRole.after]
    }
    try {
      await this.#transact<PipelinedEnding<Result>>(
        async (work) => {
          await this.#adapter.transactionWith?.(first, (tx, rows) => work(tx, rows).then(lastStatements))
          return ending
        },
        (_tx, rows = []) => steps(rows),
      )
    } catch (error) {
      throw ending?.last && ENDED.includes(codeOf(error)) ? rolledBack(error) : error
    }
    return ending.result
  }

  async #transact<Result>(
    begin: (work: (tx: Tx, rows?: Row[]) => Promise<Result>) => Promise<Result>,
    steps: (tx: Tx, rows?: Row[]) => Steps<Tx, Result>,
  ): Promise<Result> {
    const listeners: (() => void)[] = []
    let callbackTx: Tx | undefined
    const result = await begin((tx, rows) => {
      callbackTx = tx
      this.#listeners.set(tx, listeners)
      return this.#drive(tx, steps(tx, rows)).finally(() => this.#listeners.delete(tx))
    })
      // After a lost connection, the callback may never settle.
      .finally(() => this.#listeners.delete(callbackTx as Tx))
    for (const listener of listeners) listener()
    return result
  }

  async #drive<Result>(tx: Tx, steps: Steps<Tx, Result>, bracket?: Bracket): Promise<Result> {
    let step = steps.next()
    while (!step.done) {
      const { value } = step
      // From the user's first callback on, the transaction may have another role.
      if (!(value instanceof Sql)) bracket = this.#asOwnRole
      const running = value instanceof Sql ? this.#run(value, tx, bracket) : this.#call(value, tx)
      step = await running.then(
        (result) => steps.next(result),
        (error) => steps.throw(error),
      )
    }
    return step.value
  }

  /**
   * Runs a user's callback, and checks that the transaction is still open. COMMIT alone would resolve even if the
   * callback had caught a failed statement, or had rolled back.
   */
  async #call(work: (tx: Tx) => unknown, tx: Tx): Promise<unknown> {
    const callback: { pool: object | undefined } = { pool: this.#pool }
    let result: unknown
    try {
      result = await callbacks.run(callback, work, tx)
    } finally {
      callback.pool = undefined
    }
    if (!this.#adapter.checksCommit) await this.#run(CHECK_STILL_OPEN, tx)
    else if (!this.#adapter.isTransaction(tx)) throw rolledBack()
    return result
  }

  async #run(statement: Sql, tx: Tx, bracket?: Bracket): Promise<Row[]> {
    try {
      return await this.#adapter.query(statement, tx, bracket)
    } catch (error) {
      throw ENDED.includes(codeOf(error)) ? rolledBack(error) : error
    }
  }
}

/** Takes `role` for one statement, unless `keep` holds, and then goes back to the role that the user had set. */
function roleBracket(keep: Sql, role: unknown): Bracket {
  return {
    before: sql`SELECT WHERE CASE WHEN set_config('lameduck.role', current_setting('role'), true) = ${role} THEN false
      WHEN ${keep} THEN false ELSE set_config('role', ${role}, true) IS NULL END`,
    after: raw("SELECT WHERE set_config('role', current_setting('lameduck.role'), true) IS NULL"),
  }
}
