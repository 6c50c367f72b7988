import type { Client, PoolClient } from 'pg'
import { invalidOption } from '../common/errors.js'
import { unsupportedLibrary } from '../common/libraries.js'
import { wrapMethod } from '../common/wrap-method.js'
import type { PostgresAdapter } from '../store/postgres/adapter.js'
import { catchingEarlyErrors, connectedWithin, queryAlone } from '../store/postgres/client.js'
import { Connections } from '../store/postgres/connections.js'
import { fromPgLibrary } from '../store/postgres/library.js'
import { socketOf } from '../store/postgres/silent-connections.js'

/** The part of a `Sequelize` instance that the adapter needs. */
export interface SequelizeInstance<Transaction> {
  readonly connectionManager: object
  getDialect(): string
  transaction(): Promise<Transaction>
}

/** Without the two private lists, the pool's silent connections are not found. */
interface SequelizePool {
  maxSize?: number
  acquireTimeoutMillis?: number
  _inUseObjects?: { resource: Client }[]
  _availableObjects?: { resource: Client }[]
}

interface ConnectionManager {
  lib: { Client: typeof Client }
  config: { replication?: { write?: object } }
  /** With replicas, `write` is the primary's pool. */
  pool: SequelizePool & { write?: SequelizePool }
  getConnection(options: { useMaster: true }): Promise<PoolClient>
  releaseConnection(client: PoolClient): unknown
  _connect(config: object): Promise<Client>
}

interface TransactionInternals {
  connection?: PoolClient
  finished?: string
  parent?: TransactionInternals
}

const unsupported = (problem: string) => unsupportedLibrary('fromSequelize', 'sequelize', '6', problem)
const isOpen = (tx: TransactionInternals): boolean => !tx.finished && (!tx.parent || isOpen(tx.parent))

/**
 * Joins the store to Sequelize on PostgreSQL. `tx` is a `Transaction`.
 *
 * @example
 * const store = await postgresStore(fromSequelize(sequelize))
 */
export function fromSequelize<Transaction>(sequelize: SequelizeInstance<Transaction>): PostgresAdapter<Transaction> {
  if (sequelize?.getDialect?.() !== 'postgres') {
    throw invalidOption("fromSequelize takes a Sequelize instance (not a transaction) whose dialect is 'postgres'.")
  }
  const manager = sequelize.connectionManager as ConnectionManager
  if (!manager?.pool || !manager.lib?.Client || typeof manager._connect !== 'function') {
    throw unsupported('its connection manager does not show its pool and driver')
  }
  manager.lib = catchingEarlyErrors(manager.lib)
  return fromPgLibrary<Transaction>({
    unsupported,
    connections: () => connectionsOf(manager),
    async query(statement) {
      const client = await manager.getConnection({ useMaster: true })
      return queryAlone(client, statement).finally(() => manager.releaseConnection(client))
    },
    // Only this form of the call puts the transaction into the user's CLS namespace.
    transaction: (work) => Reflect.apply(sequelize.transaction, sequelize, [work]),
    clientOf(candidate) {
      const tx = Object(candidate)
      return typeof tx.afterCommit === 'function' && isOpen(tx) ? tx.connection : undefined
    },
    divert(transaction, standIn) {
      const tx = transaction as TransactionInternals
      const client = tx.connection
      tx.connection = standIn
      // The pool takes back only the very object that it gave out.
      for (const name of ['cleanup', 'forceCleanup']) {
        wrapMethod(tx, name, (giveBack) => {
          tx.connection = client
          return giveBack()
        })
      }
    },
  })
}

function connectionsOf(manager: ConnectionManager): Connections {
  const pool = manager.pool.write ?? manager.pool
  return Connections.of(pool, {
    size: pool.maxSize ?? Number.POSITIVE_INFINITY,
    acquireTimeoutMs: pool.acquireTimeoutMillis ?? Number.POSITIVE_INFINITY,
    clients: () => [...(pool._inUseObjects ?? []), ...(pool._availableObjects ?? [])].map(({ resource }) => resource),
    dropIfFree(client) {
      if (pool._availableObjects?.some(({ resource }) => resource === client)) socketOf(client)?.destroy?.()
    },
    connectOutsidePool: (timeoutMs) =>
      connectedWithin(timeoutMs, manager._connect(manager.config.replication?.write ?? manager.config)),
  })
}
