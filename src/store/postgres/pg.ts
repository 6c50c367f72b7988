import type { EventEmitter } from 'node:events'
import type { Client, Pool, PoolClient } from 'pg'
import { unsupportedLibrary } from '../../common/libraries.js'
import { transactionEnded } from '../database.js'
import { raw } from '../sql.js'
import type { PostgresAdapter } from './adapter.js'
import { queryInTransaction, textOf, unlessLost } from './client.js'
import { Connections } from './connections.js'
import { rolledBack } from './database.js'
import { refuse, TransactionGuard } from './guard.js'
import { pipeline } from './pipeline.js'
import { socketOf } from './silent-connections.js'
import { followStatus, hasUnknownStatus, isInTransaction } from './transaction-status.js'

/** A pool that lacks these private fields still works, but its silent connections are not found. */
interface PoolInternals {
  Client: typeof Client
  _clients?: Client[]
  _idle?: { client: Client }[]
  _remove?(client: Client): void
}

export const isPool = (candidate: unknown): candidate is Pool => 'totalCount' in Object(candidate)

const [BEGIN, COMMIT] = [raw('BEGIN'), raw('COMMIT')]
const ignore = () => {}

function ignoreErrors(emitter: EventEmitter): void {
  if (!emitter.listeners('error').includes(ignore)) emitter.on('error', ignore)
}

/**
 * A lost connection emits an error: on the pool if the client is idle, and on the client if not. Without a listener,
 * either error would crash the process. The client's statements fail too, and the pool replaces the client, so the
 * listener does nothing.
 */
function surviveLostConnections(pool: Pool): void {
  ignoreErrors(pool)
  if (!pool.listeners('acquire').includes(ignoreErrors)) pool.on('acquire', ignoreErrors)
}

/** Readies a pool for the store, whichever library uses the pool. */
export function connectionsOf(pool: Pool): Connections {
  surviveLostConnections(pool)
  if (!pool.listeners('acquire').includes(followStatus)) pool.on('acquire', followStatus)
  const internals = pool as unknown as PoolInternals
  return Connections.of(pool, {
    size: pool.options?.max ?? Number.POSITIVE_INFINITY,
    acquireTimeoutMs: pool.options?.connectionTimeoutMillis || Number.POSITIVE_INFINITY,
    clients: () => internals._clients ?? [],
    dropIfFree(client) {
      if (!internals._remove || !internals._idle?.some((idle) => idle.client === client)) return
      internals._remove(client)
      // The pool waits for the server to close its side, which never happens on a silent connection.
      socketOf(client)?.destroy?.()
    },
    async connectOutsidePool(timeoutMs) {
      const client = new internals.Client(pool.options)
      ignoreErrors(client)
      setTimeout(() => socketOf(client)?.destroy?.(), timeoutMs).unref()
      await client.connect()
      return client
    },
  })
}

/**
 * Gives `work` a client that stops working when `work` settles. After one branch of a Promise.all has thrown, the others
 * would otherwise write on: outside any transaction, or inside the next borrower's.
 */
async function withGuardedClient<Result>(
  client: PoolClient,
  work: (tx: PoolClient) => Promise<Result>,
): Promise<Result> {
  let over = false
  const query = (...args: unknown[]) => {
    return over ? refuse(client, args, transactionEnded()) : Reflect.apply(client.query, client, args)
  }
  try {
    const guarded = new Proxy(client, { get: (target, name) => (name === 'query' ? query : Reflect.get(target, name)) })
    return await unlessLost(client, work(guarded))
  } finally {
    over = true
  }
}

/**
 * Returns the adapter for a plain pg pool. Statements are unnamed, so that none outlives its transaction behind
 * PgBouncer.
 */
export function fromPool(
  pool: Pool,
): PostgresAdapter<PoolClient> & Required<Pick<PostgresAdapter<PoolClient>, 'transactionWith'>> {
  return {
    checksCommit: true,
    connections: connectionsOf(pool),
    async query(statement, tx, bracket) {
      if (tx && bracket) return queryInTransaction(tx, statement, bracket)
      return (await (tx ?? pool).query(textOf(statement), [...statement.values])).rows
    },
    isTransaction: (candidate) => isInTransaction(candidate as PoolClient) || hasUnknownStatus(candidate as PoolClient),
    transaction: (setUp, work) =>
      transact(
        pool,
        (client) => client.query(`BEGIN; ${textOf(setUp)}`),
        (tx) => work(tx),
        commit,
      ),
    async transactionWith(first, work) {
      await transact(
        pool,
        (client) => pipeline(client, [BEGIN, first], first),
        work,
        // In a transaction that has failed, the first of these statements fails, so COMMIT cannot roll back unseen.
        (client, last) => (last.length > 0 ? pipeline(client, [...last, COMMIT]) : commit(client)),
      )
    },
  }
}

async function commit(client: PoolClient): Promise<void> {
  if ((await client.query('COMMIT')).command !== 'COMMIT') throw rolledBack()
}

async function transact<Begun, Result>(
  pool: Pool,
  begin: (client: PoolClient) => Promise<Begun>,
  work: (tx: PoolClient, begun: Begun) => Promise<Result>,
  end: (client: PoolClient, result: Result) => Promise<unknown>,
): Promise<Result> {
  const client = await pool.connect()
  const guard = TransactionGuard.of(client)
  let broken: Error | undefined
  const onError = (error: Error) => {
    broken ??= error
  }
  client.on('error', onError)
  try {
    const begun = await begin(client)
    if (!isInTransaction(client)) {
      const problem = 'its client does not tell whether a transaction is open'
      throw unsupportedLibrary('postgresStore', 'pg', '8.11 or later, with its JavaScript client', problem)
    }
    // The guard covers the COMMIT too, which would succeed behind a ROLLBACK that the callback did not await.
    guard.turnOn()
    const result = await withGuardedClient(client, (tx) => work(tx, begun))
    await end(client, result)
    return result
  } catch (error) {
    // The connection's own error, such as the idle timeout, says more than "the client is not queryable".
    const cause = broken ?? error
    guard.turnOff()
    await client.query('ROLLBACK').catch(onError)
    throw cause
  } finally {
    guard.turnOff()
    client.off('error', onError)
    client.release(broken)
  }
}
