// The entry `lameduck/sqlite`. database.ts runs the store's steps synchronously on the user's handle, and
// guard-handle.ts makes the `tx` that callbacks get.

import { invalidOption } from '../../common/errors.js'
import { DEFAULT_PREFIX, migrationScript } from '../schema.js'
import { openStore, settingsOf } from '../store.js'
import type { Store, StoreOptions } from '../types.js'
import { SqliteDatabase, type SqliteHandle } from './database.js'
import { SQLITE } from './dialect.js'

export type * from '../types.js'
export type { SqliteHandle }
export type SqliteStore<Handle> = Store<Handle, 'sync'>

/**
 * Opens the store on a handle of node:sqlite, better-sqlite3 or libsql, and sets the database to WAL and
 * `synchronous=FULL`. Several processes on one host may share the file. `tx` stands for this handle, and callbacks are
 * synchronous.
 *
 * @example
 * const store = await sqliteStore(new DatabaseSync('shop.db'))
 */
export async function sqliteStore<Handle extends SqliteHandle>(
  db: Handle,
  options: StoreOptions = {},
): Promise<SqliteStore<Handle>> {
  if (typeof db?.prepare !== 'function' || typeof db.exec !== 'function') {
    throw invalidOption('sqliteStore takes an open database of node:sqlite, better-sqlite3 or libsql.')
  }
  const settings = settingsOf('sqliteStore', options)
  const database = new SqliteDatabase(db, settings.lockTimeout)
  await database.configure()
  return openStore(database, settings)
}

/** The SQL that brings a database up to this release, for teams that run their own migrations. */
export function sqliteSchema(options: Pick<StoreOptions, 'prefix'> = {}): string {
  if ('schema' in options) throw invalidOption('SQLite has no schemas. Use a prefix, or a file of its own.')
  return migrationScript(SQLITE, options.prefix ?? DEFAULT_PREFIX)
}
