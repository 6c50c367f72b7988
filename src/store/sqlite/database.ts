import { setTimeout as sleep } from 'node:timers/promises'
import { formatDuration } from '../../common/duration.js'
import { LameduckError, messageOf } from '../../common/errors.js'
import type { ContendedLock, Database, Row, Steps } from '../database.js'
import { nestedTransaction, rowsOf, transactionEnded } from '../database.js'
import { Sql } from '../sql.js'
import { SQLITE } from './dialect.js'
import { guardHandle } from './guard-handle.js'

/** The methods that node:sqlite, better-sqlite3 and libsql have in common. */
export interface SqliteHandle {
  exec(sql: string): unknown
  prepare(sql: string): object
}

interface Statement {
  all(...values: unknown[]): Row[]
  run(...values: unknown[]): unknown
}

const LOCKED = /database (table )?is locked|within a transaction/
/** These are SQLITE_BUSY and SQLITE_LOCKED. */
const LOCKED_CODES = [5, 6]
const READS = /^\s*SELECT\b/
const GIVES_ROWS = /^\s*(SELECT|PRAGMA)\b|\bRETURNING\b/

export class SqliteDatabase<Handle extends SqliteHandle> implements Database<Handle> {
  readonly dialect = SQLITE
  readonly #handle: Handle
  /**
   * The `tx` that callbacks get: a proxy for the handle that works only while a callback runs. Callbacks are
   * synchronous, so work that a callback leaves for later is always refused.
   */
  readonly #guardedHandle: Handle
  readonly #lockTimeout: number
  readonly #statements = new Map<string, Statement>()
  #inCallback = false

  constructor(handle: Handle, lockTimeout: number) {
    this.#handle = handle
    this.#lockTimeout = lockTimeout
    this.#guardedHandle = guardHandle(handle, () => {
      if (!this.#inCallback) throw transactionEnded()
      if (!this.#inTransaction()) throw rolledBack()
    })
  }

  async configure(): Promise<void> {
    // Changing the journal mode can fail at once, with no wait, while another process opens the file.
    await this.#whenUnlocked('PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL', () => {})
  }

  query(statement: Sql): Promise<Row[]> {
    // A read takes no lock, but must not run inside a transaction that the user has left open, and see its writes.
    return this.#transact(READS.test(statement.texts[0] ?? '') ? 'BEGIN' : 'BEGIN IMMEDIATE', () => rowsOf(statement))
  }

  transaction<Result>(steps: (tx: Handle) => Steps<Handle, Result>): Promise<Result> {
    return this.#transact('BEGIN IMMEDIATE', steps)
  }

  ownTransaction<Result>(steps: (tx: Handle) => Steps<Handle, Result>): Promise<Result> {
    return this.transaction(steps)
  }

  /** A SQLite transaction holds no connection while it waits, so no queue is needed. */
  runExclusively<Result>(_contest: ContendedLock, run: () => Promise<Result>): Promise<Result> {
    return run()
  }

  write<Result>(tx: Handle, steps: Steps<Handle, Result>): Result {
    const isOurs = tx === this.#handle || (tx === this.#guardedHandle && this.#inCallback)
    if (!isOurs || !this.#inTransaction()) {
      if (isOurs && this.#inCallback) throw rolledBack()
      throw new LameduckError(
        'LAMEDUCK_NOT_A_TRANSACTION',
        "This needs the store's own handle, inside a transaction. Call it in store.transaction((tx) => …).",
      )
    }
    return this.#drive(steps)
  }

  /** A SQLite transaction is synchronous, so it is over by the next microtask. */
  afterCommit(_tx: Handle, listener: () => void): void {
    queueMicrotask(listener)
  }

  /** Writers take turns at BEGIN, so no statement meets another's lock. */
  isContention(): boolean {
    return false
  }

  isStale(): boolean {
    return false
  }

  #transact<Result>(begin: string, steps: (tx: Handle) => Steps<Handle, Result>): Promise<Result> {
    if (this.#inCallback) throw nestedTransaction()
    return this.#whenUnlocked(begin, () => {
      try {
        const result = this.#drive(steps(this.#guardedHandle))
        this.#handle.exec('COMMIT')
        return result
      } catch (error) {
        this.#rollBack()
        throw error
      }
    })
  }

  /**
   * Retries `locking` until it gets the lock, and then calls `then`. SQLite's own wait for a lock would block the event
   * loop, and with it every deadline.
   */
  async #whenUnlocked<Result>(locking: string, then: () => Result): Promise<Result> {
    const handle = this.#handle
    for (const giveUpAt = performance.now() + this.#lockTimeout; ; await sleep(1 + Math.random() * 4)) {
      try {
        handle.exec(`PRAGMA busy_timeout = 0; ${locking}`)
      } catch (cause) {
        if (!isLocked(cause)) throw cause
        if (performance.now() < giveUpAt) continue
        const message = `The database stayed locked for ${formatDuration(this.#lockTimeout)}. Look for a long transaction.`
        throw new LameduckError('LAMEDUCK_STORE_BUSY', message, { cause })
      } finally {
        // The user's own statements on this handle wait, rather than fail, while another process writes.
        handle.exec(`PRAGMA busy_timeout = ${this.#lockTimeout}`)
      }
      return then()
    }
  }

  #drive<Result>(steps: Steps<Handle, Result>): Result {
    let step = steps.next()
    while (!step.done) step = steps.next(step.value instanceof Sql ? this.#run(step.value) : this.#call(step.value))
    return step.value
  }

  #call(work: (tx: Handle) => unknown): unknown {
    const asynchronous = () =>
      new LameduckError(
        'LAMEDUCK_ASYNC_CALLBACK',
        "On SQLite a transaction's callback must be synchronous: an await would let other writes join it. It was rolled back. Await outside.",
      )
    if (work?.constructor?.name === 'AsyncFunction') throw asynchronous()
    this.#inCallback = true
    try {
      const result = work(this.#guardedHandle)
      if (typeof (result as PromiseLike<unknown> | undefined)?.then === 'function') {
        Promise.resolve(result).catch(() => {})
        throw asynchronous()
      }
      // A full disk rolls back by itself. If the callback caught that error, our next statement would commit alone.
      if (this.#inTransaction()) return result
      throw rolledBack()
    } finally {
      this.#inCallback = false
    }
  }

  #run(statement: Sql): Row[] {
    const text = statement.text(() => '?')
    const prepared = this.#statements.get(text) ?? (this.#handle.prepare(text) as Statement)
    this.#statements.set(text, prepared)
    if (GIVES_ROWS.test(text)) return prepared.all(...statement.values)
    prepared.run(...statement.values)
    return []
  }

  #inTransaction(): boolean {
    const handle = this.#handle as { inTransaction?: unknown; isTransaction?: unknown }
    const told = handle.inTransaction ?? handle.isTransaction
    if (typeof told === 'boolean') return told
    // node:sqlite has `isTransaction` only from Node 22.16 on. A plain BEGIN takes no lock, and is refused inside a
    // transaction. See https://github.com/nodejs/node/issues/57922
    try {
      this.#handle.exec('BEGIN')
    } catch {
      return true
    }
    this.#handle.exec('ROLLBACK')
    return false
  }

  #rollBack(): void {
    try {
      this.#handle.exec('ROLLBACK')
    } catch {
      // SQLite has rolled back already, and the error that made it do so is the one to report.
    }
  }
}

function rolledBack(): LameduckError {
  const message = 'The transaction ended inside its callback. Let database errors pass, and do not commit.'
  return new LameduckError('LAMEDUCK_ROLLED_BACK', message)
}

/**
 * Each driver has its own field for SQLite's code, and passes on SQLite's text. Either the code or the text is enough.
 */
function isLocked(error: unknown): boolean {
  const { code, errcode } = Object(error) as { code?: unknown; errcode?: unknown }
  // The low byte of an extended code is the primary code.
  if (LOCKED_CODES.includes(Number(errcode) & 0xff) || /^SQLITE_(BUSY|LOCKED)/.test(String(code))) return true
  return LOCKED.test(messageOf(error))
}
