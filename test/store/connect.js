// Opens the store on any driver, in a test or in a child process. Every connection has the same shape:
//   store
//   run(tx, sql)     runs plain SQL in a callback's transaction, and gives the rows; synchronous on SQLite
//   query(sql)       resolves to the rows, outside any transaction
//   notTransaction   the pool or handle
//   close()
import { createRequire } from 'node:module'

async function sqlite(db, options) {
  const { sqliteStore } = await import('lameduck/sqlite')
  function run(tx, text) {
    if (/^\s*(select|pragma)\b|returning/i.test(text)) return tx.prepare(text).all()
    tx.exec(text)
    return []
  }
  const store = await sqliteStore(db, options)
  return { store, run, query: async (text) => run(db, text), notTransaction: db, close: async () => db.close() }
}

async function pg(connectionString, options) {
  const [{ default: pg }, { postgresStore }] = await Promise.all([import('pg'), import('lameduck/postgres')])
  const pool = new pg.Pool({ connectionString })
  const run = async (tx, text) => (await tx.query(text)).rows
  const store = await postgresStore(pool, options)
  return { store, run, query: (text) => run(pool, text), notTransaction: pool, close: () => pool.end() }
}

const CONNECTORS = {
  libsql: async (file, options) => sqlite(new (await import('libsql')).default(file), options),
  'node:sqlite': (file, options) => sqlite(new (process.getBuiltinModule('node:sqlite').DatabaseSync)(file), options),
  'better-sqlite3': (file, options) => {
    const Database = createRequire(new URL('../../.tools/better-sqlite3/', import.meta.url))('better-sqlite3')
    return sqlite(new Database(file), options)
  },
  pg,
}

/** `location` is a file or a URL. A child process finds both in its environment. */
export function connect(driver = process.env.STORE_DRIVER, location = process.env.STORE_LOCATION, options = {}) {
  return CONNECTORS[driver](location, options)
}
