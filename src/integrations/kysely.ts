// This adapter imports only types from Kysely, because the service's copy may be ESM, which CommonJS cannot always
// load.
import type { CompiledQuery, Kysely, QueryExecutor, Transaction } from 'kysely'
import type { Pool, PoolClient } from 'pg'
import { invalidOption } from '../common/errors.js'
import { unsupportedLibrary } from '../common/libraries.js'
import { wrapMethod } from '../common/wrap-method.js'
import { type Row, transactionEnded } from '../store/database.js'
import type { Bracket, PostgresAdapter } from '../store/postgres/adapter.js'
import { queryInTransaction, speaksProtocol, textOf, unlessLost } from '../store/postgres/client.js'
import { TransactionGuard } from '../store/postgres/guard.js'
import { connectionsOf, isPool } from '../store/postgres/pg.js'
import type { Sql } from '../store/sql.js'

/** Each of these methods makes another executor on the same connection. */
const EXECUTOR_COPIERS = ['withPlugin', 'withPlugins', 'withPluginAtFront', 'withoutPlugins']

type ConnectionUser = (connection: unknown) => Promise<unknown>

const unsupported = (problem: string) => unsupportedLibrary('fromKysely', 'kysely', '0.27 or later', problem)

/**
 * Joins the store to Kysely on PostgreSQL. `tx` is a `Transaction<DB>`. `pool` is the pool in Kysely's dialect. Kysely
 * hides that pool and does not listen for its errors, so a lost connection would crash the process.
 *
 * @example
 * const store = await postgresStore(fromKysely(db, pool))
 */
export function fromKysely<DB>(db: Kysely<DB>, pool: Pool): PostgresAdapter<Transaction<DB>> {
  if (typeof db?.selectFrom !== 'function' || db.isTransaction || !isPool(pool)) {
    throw invalidOption('fromKysely takes a Kysely instance (not a transaction), and the pg Pool in its dialect.')
  }
  if (typeof db.executeQuery !== 'function' || typeof db.withoutPlugins !== 'function') {
    throw unsupported('it cannot run a compiled query without plugins')
  }
  if (!pool.listeners('acquire').includes(allowDiversion)) pool.on('acquire', allowDiversion)
  endWithConnection(db.getExecutor?.())
  const ended = new WeakSet<object>()

  async function query(statement: Sql, tx?: Transaction<DB>, bracket?: Bracket) {
    if (tx && bracket) return onClient(tx, statement, (client) => queryInTransaction(client, statement, bracket))
    // A plugin could rename our columns, or parse our JSON.
    const plain = (tx ?? db).withoutPlugins()
    return (await plain.executeQuery<Row>(compiled(statement))).rows
  }
  return {
    query,
    connections: connectionsOf(pool),
    isTransaction(candidate) {
      const tx = candidate as Transaction<DB> | undefined
      return tx?.isTransaction === true && !ended.has(tx)
    },
    async transaction(setUp, work) {
      let failure: unknown
      try {
        return await db.transaction().execute(async (tx) => {
          let own: PoolClient | undefined
          try {
            refuseWhen(() => ended.has(tx), tx.getExecutor?.())
            await onClient(tx, setUp, (client) => {
              own = client
              TransactionGuard.of(client).turnOn()
              return queryInTransaction(client, setUp)
            })
            return await unlessLost(own, work(tx))
          } catch (error) {
            failure = error
            throw error
          } finally {
            ended.add(tx)
            if (own) TransactionGuard.of(own).turnOff()
          }
        })
      } catch (error) {
        // On a lost connection Kysely throws the error of its ROLLBACK, which hides the cause.
        throw failure ?? error
      }
    },
  }
}

/**
 * Takes over the next statement that reaches a pg client. The variable is set only during the synchronous step in which
 * Kysely hands one of the store's statements to pg.
 */
let diversion: ((client: PoolClient) => Promise<Row[]>) | undefined
const divertible = new WeakSet<PoolClient>()

function allowDiversion(client: PoolClient): void {
  if (divertible.has(client) || !speaksProtocol(client)) return
  divertible.add(client)
  // The guard may delay a statement, so the guard must wrap `query` before the diversion does.
  TransactionGuard.of(client)
  wrapMethod(client, 'query', (query, args) => {
    const run = diversion
    diversion = undefined
    return run ? run(client).then((rows) => ({ rows })) : query(...args)
  })
}

/**
 * Kysely hides its pg client, so `run` takes the statement over as it arrives at the client. On another pool, the
 * statement runs as usual.
 */
function onClient<DB>(tx: Transaction<DB>, statement: Sql, run: NonNullable<typeof diversion>): Promise<Row[]> {
  return tx.getExecutor().provideConnection(async (connection) => {
    diversion = run
    const answer = connection.executeQuery<Row>(compiled(statement))
    diversion = undefined
    return (await answer).rows
  })
}

/** Kysely 0.27 runs the statements of a transaction that has ended, on a connection that it has given back. */
function refuseWhen(hasEnded: () => boolean, executor: QueryExecutor | undefined): void {
  if (typeof executor?.provideConnection !== 'function') throw unsupported("its transactions' executor cannot be found")
  // The check comes when a statement gets its turn, because Kysely's ROLLBACK overtakes statements that are waiting.
  wrapMethod(executor, 'provideConnection', (provideConnection, [use]) =>
    provideConnection((connection: unknown) =>
      hasEnded() ? Promise.reject(transactionEnded()) : (use as ConnectionUser)(connection),
    ),
  )
  onEachCopy(executor, (copy) => refuseWhen(hasEnded, copy))
}

const watched = new WeakSet<QueryExecutor>()

/** Makes a transaction that the user begins refuse statements once Kysely has given its connection back. */
function endWithConnection(executor: QueryExecutor | undefined): void {
  if (typeof executor?.provideConnection !== 'function' || watched.has(executor)) return
  watched.add(executor)
  // Kysely makes the transaction's executor in the same synchronous step in which it gets the connection.
  let starting: (() => boolean) | undefined
  wrapMethod(executor, 'provideConnection', (provideConnection, [use]) =>
    provideConnection(async (connection: unknown) => {
      let hasEnded = false
      try {
        starting = () => hasEnded
        const using = (use as ConnectionUser)(connection)
        starting = undefined
        return await using
      } finally {
        starting = undefined
        hasEnded = true
      }
    }),
  )
  wrapMethod(executor, 'withConnectionProvider', (make, args) => {
    const made = make(...args) as QueryExecutor
    if (starting) refuseWhen(starting, made)
    return made
  })
  onEachCopy(executor, endWithConnection)
}

function onEachCopy(executor: QueryExecutor, prepare: (copy: QueryExecutor) => void): void {
  for (const name of EXECUTOR_COPIERS) {
    wrapMethod(executor, name, (copy, args) => {
      const another = copy(...args) as QueryExecutor
      prepare(another)
      return another
    })
  }
}

function compiled(statement: Sql): CompiledQuery<Row> {
  const sql = textOf(statement)
  return {
    sql,
    parameters: [...statement.values],
    query: { kind: 'RawNode', sqlFragments: [sql], parameters: [] },
    queryId: { queryId: 'lameduck' },
  }
}
