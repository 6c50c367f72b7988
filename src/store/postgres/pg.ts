import type { Pool, PoolClient } from 'pg'
import type { Sql } from '../sql.js'
import { type PostgresAdapter, rolledBack } from './database.js'

const textOf = (statement: Sql) => statement.text((position) => `$${position}`)

/** Statements are unnamed, so that none outlives its transaction behind PgBouncer. */
export function fromPool(pool: Pool): PostgresAdapter<PoolClient> {
  // When the database restarts, each idle connection emits an error. The pool replaces them; unheard, they would crash.
  pool.on('error', () => {})
  return {
    checksCommit: true,
    query: async (statement, tx) => (await (tx ?? pool).query(textOf(statement), [...statement.values])).rows,
    isTransaction(candidate) {
      const client = candidate as Partial<PoolClient> & { getTransactionStatus?(): string | null }
      return typeof client?.query === 'function' && !('totalCount' in client) && client.getTransactionStatus?.() !== 'I'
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
        // A broken client may emit again after its release.
        if (!broken) client.off('error', onError)
        client.release(broken)
      }
    },
  }
}
