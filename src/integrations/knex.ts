import type { Knex } from 'knex'
import type { Client, PoolClient } from 'pg'
import { invalidOption } from '../common/errors.js'
import { unsupportedLibrary } from '../common/libraries.js'
import { transactionEnded } from '../store/database.js'
import type { Bracket, PostgresAdapter } from '../store/postgres/adapter.js'
import {
  catchingEarlyErrors,
  connectedWithin,
  queryInTransaction,
  speaksProtocol,
  unlessLost,
} from '../store/postgres/client.js'
import { Connections } from '../store/postgres/connections.js'
import { rolledBack } from '../store/postgres/database.js'
import { TransactionGuard } from '../store/postgres/guard.js'
import { socketOf } from '../store/postgres/silent-connections.js'
import { Sql } from '../store/sql.js'

/** These are protected fields of tarn, Knex's pool. Without them, the pool's silent connections are not found. */
interface TarnPool {
  max?: number
  acquireTimeoutMillis?: number
  used?: { resource: Client }[]
  free?: { resource: Client }[]
}

/** A transaction's client always gives that transaction's connection. */
const clientOf = (tx: Knex.Transaction): Promise<PoolClient> => tx.client.acquireConnection()

/**
 * Joins the store to Knex on PostgreSQL. `tx` is a `Knex.Transaction`.
 *
 * @example
 * const store = await postgresStore(fromKnex(knex))
 */
export function fromKnex(knex: Knex): PostgresAdapter<Knex.Transaction> {
  if (knex?.client?.dialect !== 'postgresql' || knex.isTransaction) {
    throw invalidOption("fromKnex takes a Knex instance (not a transaction) whose client is 'pg'.")
  }
  knex.client.driver = catchingEarlyErrors(knex.client.driver)
  async function query(statement: Sql, tx?: Knex.Transaction, bracket?: Bracket) {
    const client = tx && bracket && (await clientOf(tx))
    if (client && speaksProtocol(client)) {
      if (tx.isCompleted()) throw transactionEnded()
      return queryInTransaction(client, statement, bracket)
    }
    // Knex would take a question mark in a schema's name for a parameter.
    const text = new Sql(statement.texts.map((part) => part.replaceAll('?', '\\?'))).text(() => '?')
    return (await (tx ?? knex).raw(text, statement.values as Knex.RawBinding[])).rows
  }
  return {
    query,
    connections: connectionsOf(knex.client),
    isTransaction(candidate) {
      const tx = candidate as Knex.Transaction | undefined
      return tx?.isTransaction === true && !tx.isCompleted()
    },
    async transaction(setUp, work) {
      let finished: { result: Awaited<ReturnType<typeof work>> } | undefined
      let failure: unknown
      const attempt = async (tx: Knex.Transaction) => {
        if (tx.isTransaction !== true || typeof tx.isCompleted !== 'function' || !tx.executionPromise) {
          throw unsupportedLibrary(
            'fromKnex',
            'knex',
            '2 or later',
            'its transactions do not tell whether they are open',
          )
        }
        const client = await clientOf(tx)
        const guard = TransactionGuard.of(client)
        guard.turnOn()
        // Knex gives the client back once `executionPromise` has settled. After tx.rollback(), the callback may still
        // be running then.
        const turnOff = () => guard.turnOff()
        tx.executionPromise.then(turnOff, turnOff)
        await query(setUp, tx)
        finished = { result: await unlessLost(client, work(tx)) }
      }
      // On a lost connection, Knex would report its failed ROLLBACK instead of the cause.
      await knex
        .transaction((tx) =>
          attempt(tx).catch((error) => {
            failure = error
            throw error
          }),
        )
        .catch((error) => Promise.reject(failure ?? error))
      // Knex resolves, at once, if the callback calls tx.rollback().
      if (!finished) throw rolledBack()
      return finished.result
    },
  }
}

function connectionsOf(owner: Knex.Client): Connections {
  // Knex replaces its pool when it is destroyed and initialised again.
  const pool = () => (owner.pool ?? {}) as TarnPool
  return Connections.of(owner.pool ?? owner, {
    size: pool().max ?? Number.POSITIVE_INFINITY,
    acquireTimeoutMs: pool().acquireTimeoutMillis ?? Number.POSITIVE_INFINITY,
    clients: () => [...(pool().used ?? []), ...(pool().free ?? [])].map(({ resource }) => resource),
    dropIfFree(client) {
      if (pool().free?.some(({ resource }) => resource === client)) socketOf(client)?.destroy?.()
    },
    connectOutsidePool: (timeoutMs) => connectedWithin(timeoutMs, owner.acquireRawConnection()),
  })
}
