// This adapter imports only types from Drizzle, which ships as both CommonJS and ESM, and the service may use the other
// copy.
import type { NodePgDatabase } from 'drizzle-orm/node-postgres'
import type { PostgresJsDatabase } from 'drizzle-orm/postgres-js'
import type { PoolClient } from 'pg'
import { invalidOption } from '../common/errors.js'
import { unsupportedLibrary } from '../common/libraries.js'
import { wrapMethod } from '../common/wrap-method.js'
import type { PostgresAdapter } from '../store/postgres/adapter.js'
import { connectionsOf, fromPool, isPool } from '../store/postgres/pg.js'
import { fromPostgresJs, type PostgresJs } from './postgres-js.js'

/** What `db.transaction` gives its callback. */
export type DrizzleTransaction<Schema extends Record<string, unknown>> = Parameters<
  Parameters<NodePgDatabase<Schema>['transaction']>[0]
>[0]

/** What `db.transaction` gives its callback on postgres.js. */
export type DrizzlePostgresJsTransaction<Schema extends Record<string, unknown>> = Parameters<
  Parameters<PostgresJsDatabase<Schema>['transaction']>[0]
>[0]

/** The members of Drizzle's private session that the adapter uses. */
interface DrizzleSession {
  client?: unknown
  logger?: unknown
  transaction(work: (tx: unknown) => Promise<unknown>): Promise<unknown>
}

const unsupported = (problem: string) => unsupportedLibrary('fromDrizzle', 'drizzle-orm', '0.36 or later', problem)
const sessionOf = (db: unknown) => (db as { _?: { session?: DrizzleSession } } | undefined)?._?.session
const clientOf = (tx: unknown) => sessionOf(tx)?.client as PoolClient | undefined

const watched = new WeakSet<DrizzleSession>()
/**
 * The sessions whose transactions have ended. On a pool, each transaction has a session of its own, which its nested
 * transactions share.
 */
const ended = new WeakSet<DrizzleSession>()

/**
 * Joins the store to Drizzle's node-postgres driver on a pool, or to its postgres.js driver. `tx` is Drizzle's own transaction.
 *
 * @example
 * const store = await postgresStore(fromDrizzle(db))
 */
export function fromDrizzle<Schema extends Record<string, unknown>>(
  db: NodePgDatabase<Schema>,
): PostgresAdapter<DrizzleTransaction<Schema>>
export function fromDrizzle<Schema extends Record<string, unknown>>(
  db: PostgresJsDatabase<Schema>,
): PostgresAdapter<DrizzlePostgresJsTransaction<Schema>>
export function fromDrizzle(db: { transaction: unknown }): PostgresAdapter<unknown> {
  const session = sessionOf(db)
  if (typeof db?.transaction === 'function' && 'dialect' in db && !session?.client) {
    throw unsupported('its database does not show its session and pool')
  }
  if (session && 'reserve' in Object(session.client)) return onPostgresJs(session)
  if (!session || !isPool(session.client)) {
    throw invalidOption(
      'fromDrizzle takes a database of drizzle-orm/node-postgres on a pg Pool (not a Client), or of drizzle-orm/postgres-js.',
    )
  }
  trackEndings(session)
  const pg = fromPool(session.client)
  return {
    checksCommit: true,
    connections: connectionsOf(session.client),
    query: (statement, tx, bracket) => pg.query(statement, clientOf(tx), bracket),
    isTransaction: (candidate) =>
      !ended.has(sessionOf(candidate) as DrizzleSession) && pg.isTransaction(clientOf(candidate)),
    // `db.transaction` is not used, because it never gives back a connection whose BEGIN fails, so database restarts
    // would use up the pool. See https://github.com/drizzle-team/drizzle-orm/issues/6341
    transaction: (setUp, work) => pg.transaction(setUp, async (client) => work(await transactionOn(client, session))),
    transactionWith: (first, work) =>
      pg.transactionWith(first, async (client, rows) => work(await transactionOn(client, session), rows)),
  }
}

function onPostgresJs(session: DrizzleSession): PostgresAdapter<unknown> {
  const adapter = fromPostgresJs(session.client as PostgresJs<unknown>)
  return {
    checksCommit: true,
    connections: adapter.connections,
    query: (statement, tx, bracket) => adapter.query(statement, clientOf(tx), bracket),
    isTransaction: (candidate) => adapter.isTransaction(clientOf(candidate)),
    transaction: (setUp, work) =>
      adapter.transaction(setUp, async (sql) => {
        // A copy of the session builds Drizzle's transaction object around the transaction that is already open.
        const client = { begin: (callback: (sql: unknown) => unknown) => callback(sql) }
        const copy: DrizzleSession = Object.assign(Object.create(session), { client })
        const tx = await copy.transaction(async (made) => made)
        if (clientOf(tx) !== sql) throw unsupported("its transactions do not run on their session's client")
        return work(tx)
      }),
  }
}

/**
 * Records the end of each transaction. Drizzle's transaction object keeps its client afterwards, when that client may
 * be in another transaction.
 */
function trackEndings(session: DrizzleSession): void {
  if (watched.has(session)) return
  watched.add(session)
  wrapMethod(session, 'transaction', (transaction, [work, ...rest]) => {
    return transaction(
      async (tx: unknown) => {
        try {
          return await (work as (tx: unknown) => unknown)(tx)
        } finally {
          const own = sessionOf(tx)
          if (own) ended.add(own)
        }
      },
      ...rest,
    )
  })
}

/**
 * Has Drizzle build its transaction object for a client whose transaction is already open. A copy of the session runs
 * an empty transaction against no database, and is then given the client.
 */
async function transactionOn(client: PoolClient, session: DrizzleSession): Promise<unknown> {
  let usesItsClient = false
  async function query() {
    usesItsClient = true
    return { rows: [] }
  }
  const copy: DrizzleSession = Object.assign(Object.create(session), { client: { query }, logger: { logQuery() {} } })
  const tx = await copy.transaction(async (made) => made)
  ended.delete(copy)
  Object.assign(copy, { client, logger: session.logger })
  if (usesItsClient && clientOf(tx) === client) return tx
  throw unsupported("its transactions do not run on their session's client")
}
