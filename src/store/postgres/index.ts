// The entry `lameduck/postgres`. database.ts runs the store's steps through a `PostgresAdapter`. pg.ts is the adapter
// for a pg pool, and library.ts is the base for libraries that run their own transactions.

import type { Pool, PoolClient } from 'pg'
import { type Duration, MAX_TIMER_MS } from '../../common/duration.js'
import { invalidOption } from '../../common/errors.js'
import { DEFAULT_PREFIX, migrationScript } from '../schema.js'
import { openStore, settingsOf, wholeMilliseconds } from '../store.js'
import type { Store, StoreOptions } from '../types.js'
import type { PostgresAdapter } from './adapter.js'
import { PostgresDatabase } from './database.js'
import { POSTGRES } from './dialect.js'
import { requireSchemaName, scriptInSchema } from './named-schema.js'
import { fromPool, isPool } from './pg.js'

export type { Row } from '../database.js'
export type { Sql } from '../sql.js'
export type * from '../types.js'
export type { Bracket } from './adapter.js'
export type { PostgresAdapter }
export type PostgresStore<Tx = PoolClient> = Store<Tx, 'async'>

export interface PostgresOptions extends StoreOptions {
  /** The schema of the store's tables, which is created if it is missing. Default: they are on the search path. */
  schema?: string
  /**
   * PostgreSQL ends a transaction of the store's that sends no statement for this long, which frees the locks of a lost
   * node. Default: 10 s.
   */
  idleTimeout?: Duration
}

/**
 * Opens the store on a `pg` pool, or through an adapter for another library. Any number of replicas may share it.
 *
 * @example
 * const store = await postgresStore(new Pool())
 */
export async function postgresStore<Tx = PoolClient>(
  source: Pool | PostgresAdapter<Tx>,
  options: PostgresOptions = {},
): Promise<PostgresStore<Tx>> {
  const settings = settingsOf('postgresStore', options, ['schema', 'idleTimeout'])
  const schema = requireSchemaName(options.schema)
  const idleTimeout = wholeMilliseconds(options.idleTimeout ?? 10_000, 'idleTimeout')
  if (Math.max(idleTimeout, settings.lockTimeout) > MAX_TIMER_MS) {
    throw invalidOption('lockTimeout or idleTimeout is longer than PostgreSQL allows. Give at most 24 days.')
  }
  const database = new PostgresDatabase(adapterOf(source), settings.lockTimeout, idleTimeout)
  await database.readSession()
  return openStore(database, { ...settings, schema })
}

function adapterOf<Tx>(source: Pool | PostgresAdapter<Tx>): PostgresAdapter<Tx> {
  const given = Object(source)
  if (typeof given.isTransaction === 'function') return given
  if (isPool(given)) return fromPool(given) as unknown as PostgresAdapter<Tx>
  throw invalidOption(
    'postgresStore takes a pg Pool (not a Client), or an adapter such as fromPrisma(prisma) or fromKnex(knex).',
  )
}

/** The SQL that brings a database up to this release, for teams that run their own migrations. */
export function postgresSchema(options: Pick<PostgresOptions, 'prefix' | 'schema'> = {}): string {
  const { prefix = DEFAULT_PREFIX } = options
  const schema = requireSchemaName(options.schema)
  const script = migrationScript(POSTGRES, prefix)
  return schema === undefined ? script : scriptInSchema(schema, `${prefix}schema`, script)
}
