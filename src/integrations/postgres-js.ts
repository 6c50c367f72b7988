import { invalidOption } from '../common/errors.js'
import { unsupportedLibrary } from '../common/libraries.js'
import { wrapMethod } from '../common/wrap-method.js'
import { transactionEnded } from '../store/database.js'
import type { Bracket, PostgresAdapter } from '../store/postgres/adapter.js'
import { Connections } from '../store/postgres/connections.js'
import type { Sql } from '../store/sql.js'
import { SAVEPOINT_METHODS, settle, type TransactionCallback, TransactionGate } from './postgres-js/gate.js'
import { originalNames, type PostgresJsHandle, type Rename, run } from './postgres-js/statements.js'

/** The part of the `sql` from `postgres()` that the adapter needs. */
export interface PostgresJs<Tx> {
  readonly options: object
  begin(mode: string, work: (tx: Tx) => unknown): Promise<unknown>
}

interface Pool extends PostgresJsHandle {
  options: { max: number; queue_timeout?: number; transform: { column: { from?: Rename }; row: { from?: unknown } } }
  begin(work: TransactionCallback): Promise<unknown>
}

const unsupported = (problem: string, needed = '3.4 or later') =>
  unsupportedLibrary('fromPostgresJs', 'postgres', needed, problem)

const watched = new WeakSet<Pool>()
/** For the `sql` of each transaction and savepoint, whether its callback and those around it are still running. */
const running = new WeakMap<object, () => boolean>()

/**
 * Joins the store to postgres.js. `tx` is the `sql` that `sql.begin` gives its callback.
 *
 * @example
 * const store = await postgresStore(fromPostgresJs(sql))
 */
export function fromPostgresJs<Tx>(sql: PostgresJs<Tx>): PostgresAdapter<Tx> {
  if (typeof sql?.begin !== 'function' || !Object(sql.options).transform) {
    throw invalidOption('fromPostgresJs takes the sql that postgres() gives (not a transaction).')
  }
  const pool = sql as unknown as Pool
  const { max, queue_timeout, transform } = pool.options
  const sample = pool.unsafe('')
  if (typeof sample.handler !== 'function' || !('reserve' in pool)) throw unsupported('its queries cannot be held back')
  if (transform.row.from && !sample.transform) {
    throw unsupported("its transform.row would rewrite the store's rows", '4 or later, or no transform.row')
  }
  if (!watched.has(pool)) trackEndings(pool, 'begin', () => true)
  watched.add(pool)
  const namesIn = transform.column.from && !sample.transform ? originalNames(transform.column.from) : undefined

  const isTransaction = (tx: unknown) =>
    TransactionGate.byStandIn.get(Object(tx))?.gate.isOpen ?? running.get(Object(tx))?.() ?? false
  async function query(statement: Sql, tx?: unknown, bracket?: Bracket) {
    const on = (handle: PostgresJsHandle) => run(handle, statement, bracket, namesIn)
    if (!tx) return on(pool)
    const own = TransactionGate.byStandIn.get(tx)
    if (own) return own.gate.pass(() => on(own.handle))
    if (!isTransaction(tx)) throw transactionEnded()
    return on(tx as PostgresJsHandle)
  }
  return {
    query,
    isTransaction,
    checksCommit: true,
    connections: Connections.of(pool, {
      size: max,
      acquireTimeoutMs: (queue_timeout || Number.POSITIVE_INFINITY) * 1000,
    }),
    transaction: (setUp, work) =>
      TransactionGate.transaction(
        (callback) => pool.begin(callback),
        (tx) => query(setUp, tx).then(() => work(tx as Tx)),
      ),
  }
}

/**
 * Records the end of each transaction and savepoint. The `sql` of an ended transaction still works, though its
 * connection may be in another transaction.
 */
function trackEndings(owner: PostgresJsHandle, method: string, isOwnerRunning: () => boolean): void {
  wrapMethod(owner, method, (begin, args) => {
    const work = args.at(-1)
    if (typeof work !== 'function') return begin(...args)
    return begin(...args.slice(0, -1), async (tx: PostgresJsHandle) => {
      let hasSettled = false
      const isRunning = () => !hasSettled && isOwnerRunning()
      running.set(tx, isRunning)
      for (const name of SAVEPOINT_METHODS) trackEndings(tx, name, isRunning)
      try {
        return await settle(work(tx))
      } finally {
        hasSettled = true
      }
    })
  })
}
