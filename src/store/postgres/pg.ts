import type { EventEmitter } from 'node:events'
import type { Pool, PoolClient } from 'pg'
import type { Sql } from '../sql.js'
import { type PostgresAdapter, rolledBack } from './database.js'

export const textOf = (statement: Sql) => statement.text((position) => `$${position}`)

export const isPool = (candidate: unknown): candidate is Pool => 'totalCount' in Object(candidate)

const ignore = () => {}

function hearErrors(emitter: EventEmitter): void {
  if (!emitter.listeners('error').includes(ignore)) emitter.on('error', ignore)
}

/**
 * A lost connection emits an error, on the pool if it is idle and on itself if not. Unheard, either would crash the
 * process. Its statements fail too, and the pool replaces it, so there is nothing more to do.
 */
export function surviveLostConnections(pool: Pool): void {
  hearErrors(pool)
  if (!pool.listeners('acquire').includes(hearErrors)) pool.on('acquire', hearErrors)
}

/** Statements are unnamed, so that none outlives its transaction behind PgBouncer. */
export function fromPool(pool: Pool): PostgresAdapter<PoolClient> {
  surviveLostConnections(pool)
  return {
    checksCommit: true,
    query: async (statement, tx) => (await (tx ?? pool).query(textOf(statement), [...statement.values])).rows,
    isTransaction(candidate) {
      const client = candidate as Partial<PoolClient> & { getTransactionStatus?(): string | null }
      return typeof client?.query === 'function' && !isPool(client) && client.getTransactionStatus?.() !== 'I'
    },
    async transaction(setUp, work) {
      const client = await pool.connect()
      let broken: Error | undefined
      const onError = (error: Error) => {
        broken ??= error
      }
      client.on('error', onError)
      try {
        await client.query(`BEGIN; ${textOf(setUp)}`)
        const result = await work(client)
        if ((await client.query('COMMIT')).command !== 'COMMIT') throw rolledBack()
        return result
      } catch (error) {
        // The connection's own error, such as the idle timeout, says more than "the client is not queryable".
        const cause = broken ?? error
        await client.query('ROLLBACK').catch(onError)
        throw cause
      } finally {
        client.off('error', onError)
        client.release(broken)
      }
    },
  }
}
