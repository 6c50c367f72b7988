import { type NodePgDatabase, NodePgSession, NodePgTransaction } from 'drizzle-orm/node-postgres'
import type { PoolClient } from 'pg'
import { invalidOption } from '../lifecycle/errors.js'
import type { PostgresAdapter } from '../store/postgres/database.js'
import { fromPool, isPool } from '../store/postgres/pg.js'

/** What `db.transaction` gives its callback. */
export type DrizzleTransaction<Schema extends Record<string, unknown>> = Parameters<
  Parameters<NodePgDatabase<Schema>['transaction']>[0]
>[0]

type SessionArguments = ConstructorParameters<typeof NodePgSession>
interface Session {
  client: SessionArguments[0]
  dialect: SessionArguments[1]
  schema: SessionArguments[2]
  options: SessionArguments[3]
}

const sessionOf = (db: unknown) => (db as { _?: { session?: Session } } | undefined)?._?.session
const clientOf = (tx: unknown) => sessionOf(tx)?.client as PoolClient | undefined

/**
 * Joins the store to Drizzle's node-postgres driver, on a pool. `tx` is Drizzle's own transaction.
 *
 * @example
 * const store = await postgresStore(fromDrizzle(db))
 */
export function fromDrizzle<Schema extends Record<string, unknown>>(
  db: NodePgDatabase<Schema>,
): PostgresAdapter<DrizzleTransaction<Schema>> {
  const session = sessionOf(db)
  if (!session || !isPool(session.client)) {
    throw invalidOption('fromDrizzle takes a database of drizzle-orm/node-postgres on a pg Pool (not a Client).')
  }
  const { dialect, schema, options } = session
  const pg = fromPool(session.client)
  return {
    checksCommit: true,
    query: (statement, tx) => pg.query(statement, clientOf(tx)),
    isTransaction: (candidate) => pg.isTransaction(clientOf(candidate)),
    // Not db.transaction: it never gives back a connection whose BEGIN fails, so restarts would use up the pool.
    transaction: (setUp, work) =>
      pg.transaction(setUp, (client) => {
        const tx = new NodePgTransaction(dialect, new NodePgSession(client, dialect, schema, options), schema)
        return work(tx as unknown as DrizzleTransaction<Schema>)
      }),
  }
}
