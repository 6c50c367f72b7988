import { CompiledQuery, type Kysely, type Transaction } from 'kysely'
import type { Pool } from 'pg'
import { invalidOption } from '../lifecycle/errors.js'
import type { Row } from '../store/database.js'
import type { PostgresAdapter } from '../store/postgres/database.js'
import { isPool, surviveLostConnections, textOf } from '../store/postgres/pg.js'
import type { Sql } from '../store/sql.js'

/**
 * Joins the store to Kysely on PostgreSQL. `tx` is a `Transaction<DB>`. `pool` is the one in its dialect: Kysely hides
 * it and does not listen for its errors, so a lost connection would crash the process.
 *
 * @example
 * const store = await postgresStore(fromKysely(db, pool))
 */
export function fromKysely<DB>(db: Kysely<DB>, pool: Pool): PostgresAdapter<Transaction<DB>> {
  if (typeof db?.withoutPlugins !== 'function' || db.isTransaction || !isPool(pool)) {
    throw invalidOption('fromKysely takes a Kysely instance (not a transaction), and the pg Pool in its dialect.')
  }
  surviveLostConnections(pool)
  // Kysely would still run their statements, on a connection that it has given back.
  const ended = new WeakSet<object>()

  async function query(statement: Sql, tx?: Transaction<DB>) {
    // A plugin could rename our columns, or parse our JSON.
    const plain = (tx ?? db).withoutPlugins()
    return (await plain.executeQuery<Row>(CompiledQuery.raw(textOf(statement), [...statement.values]))).rows
  }
  return {
    query,
    isTransaction(candidate) {
      const tx = candidate as Transaction<DB> | undefined
      return tx?.isTransaction === true && !ended.has(tx)
    },
    async transaction(setUp, work) {
      let failure: unknown
      try {
        return await db.transaction().execute(async (tx) => {
          try {
            await query(setUp, tx)
            return await work(tx)
          } catch (error) {
            failure = error
            throw error
          } finally {
            ended.add(tx)
          }
        })
      } catch (error) {
        // On a lost connection Kysely throws the error of its ROLLBACK, which hides the cause.
        throw failure ?? error
      }
    },
  }
}
