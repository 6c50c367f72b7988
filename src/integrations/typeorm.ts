import { AsyncLocalStorage } from 'node:async_hooks'
import type { Pool, PoolClient } from 'pg'
import { invalidOption } from '../common/errors.js'
import { unsupportedLibrary } from '../common/libraries.js'
import { wrapMethod } from '../common/wrap-method.js'
import type { PostgresAdapter } from '../store/postgres/adapter.js'
import { queryAlone } from '../store/postgres/client.js'
import { fromPgLibrary } from '../store/postgres/library.js'
import { connectionsOf, isPool } from '../store/postgres/pg.js'

/** The part of a `DataSource` that the adapter needs. */
export interface TypeOrmDataSource<Manager> {
  readonly manager: Manager
  readonly options: { readonly type: string }
  readonly driver: object
  readonly isInitialized: boolean
  transaction(work: (manager: NoInfer<Manager>) => Promise<void>): Promise<unknown>
}

interface QueryRunner {
  isTransactionActive: boolean
  isReleased: boolean
  /** This field is protected. */
  databaseConnection?: PoolClient
  broadcaster: object
}

const unsupported = (problem: string) => unsupportedLibrary('fromTypeOrm', 'typeorm', '0.3 or later', problem)
const runnerOf = (manager: unknown): QueryRunner | undefined => Object(manager).queryRunner

/**
 * The runner whose subscribers are being told that its transaction has ended. The subscribers may still use its
 * connection.
 */
const announcing = new AsyncLocalStorage<QueryRunner>()
const ENDINGS: unknown[] = ['AfterTransactionCommit', 'AfterTransactionRollback']

/**
 * Joins the store to TypeORM on PostgreSQL. `tx` is an `EntityManager`.
 *
 * @example
 * const store = await postgresStore(fromTypeOrm(await dataSource.initialize()))
 */
export function fromTypeOrm<Manager>(dataSource: TypeOrmDataSource<Manager>): PostgresAdapter<Manager> {
  if (dataSource?.options?.type !== 'postgres' || !dataSource.driver) {
    throw invalidOption("fromTypeOrm takes a DataSource (not an EntityManager) whose type is 'postgres'.")
  }
  if (dataSource.isInitialized === false) throw invalidOption('Await dataSource.initialize() before fromTypeOrm.')
  let lastPool: Pool = Object(dataSource.driver).master
  if (!dataSource.isInitialized || !isPool(lastPool)) throw unsupported('its driver does not show a pg Pool')
  function pool(): Pool {
    // A data source that has been destroyed has no pool, so the ended pool is kept, which gives a clear error.
    lastPool = Object(dataSource.driver).master ?? lastPool
    return lastPool
  }
  return fromPgLibrary<Manager>({
    unsupported,
    connections: () => connectionsOf(pool()),
    query: (statement) => queryAlone(pool(), statement),
    transaction: (work) => dataSource.transaction(work),
    clientOf(candidate) {
      const runner = runnerOf(candidate)
      return runner?.isTransactionActive && !runner.isReleased ? runner.databaseConnection : undefined
    },
    divert(manager, standIn) {
      const runner = runnerOf(manager) as QueryRunner
      wrapMethod(runner, 'connect', async (connect) => (announcing.getStore() === runner ? connect() : standIn))
      wrapMethod(runner.broadcaster, 'broadcast', (broadcast, args) =>
        ENDINGS.includes(args[0]) && !runner.isTransactionActive
          ? announcing.run(runner, broadcast, ...args)
          : broadcast(...args),
      )
    },
  })
}
