import { mkdtempSync, rmSync } from 'node:fs'
import { tmpdir } from 'node:os'
import { join } from 'node:path'
import { afterAll } from 'vitest'
import { findProgram, installed, problemWith } from '../support/programs.js'
import { startPgBouncer } from '../support/servers/pgbouncer.js'
import { INITDB } from '../support/servers/postgres.js'
import { ROOT } from '../support/service.js'
import { connect, PRISMA } from './connect.js'
import { startDatabasePool } from './database-pool.js'

const hasPostgres = installed(INITDB, 'apt-get install postgresql')
const hasPgBouncer = hasPostgres && installed('pgbouncer', 'apt-get install pgbouncer')
const hasPrisma = installed(join(PRISMA, 'client'), '.ci/install-prisma')
/** CI runs this folder on Node 22 and 24 as well, which have it. */
const hasNodeSqlite = process.getBuiltinModule('node:sqlite') !== undefined

function hasBetterSqlite() {
  const folder = join(ROOT, '.tools/better-sqlite3/')
  // CI builds it for one version of Node, and runs this folder on others too.
  if (process.env.CI && /NODE_MODULE_VERSION|did not self-register/.test(problemWith(folder))) return false
  return installed(folder, '.ci/install-better-sqlite3')
}

let server
let bouncer
afterAll(async () => {
  await (await bouncer)?.stop()
  await (await server)?.stop()
})

async function newPostgresDatabase(t) {
  server ??= startDatabasePool()
  return (await server).take(t)
}

async function newPooledDatabase(t) {
  const url = new URL(await newPostgresDatabase(t))
  bouncer ??= startPgBouncer(findProgram('pgbouncer'), url.href)
  url.port = (await bouncer).port
  return url.href
}

function newSqliteFile(t) {
  const folder = mkdtempSync(join(tmpdir(), 'lameduck-store-'))
  t.onTestFinished(() => rmSync(folder, { recursive: true, force: true }))
  return join(folder, 'store.db')
}

/** `newDatabase(t)` resolves to an empty database: `open(options)` connects to it, and `env` lets a child do so. */
function driver(
  name,
  database,
  { connector = name, locate = database === 'sqlite' ? newSqliteFile : newPostgresDatabase } = {},
) {
  async function newDatabase(t) {
    const location = await locate(t)
    async function open(options) {
      const connection = await connect(connector, location, options)
      t.onTestFinished(() => connection.close().catch(() => {}))
      return connection
    }
    return { location, open, env: { STORE_DRIVER: connector, STORE_LOCATION: location } }
  }
  return { name, database, connector, newDatabase, open: async (t, options) => (await newDatabase(t)).open(options) }
}

const sqlite = driver(hasNodeSqlite ? 'node:sqlite' : 'libsql', 'sqlite')

/** One driver for each database, for tests that are slow or that do not depend on the driver. */
export const DATABASES = [sqlite, ...(hasPostgres ? [driver('pg', 'postgres')] : [])]

const LIBRARIES = ['knex', 'kysely', 'drizzle', 'typeorm', 'sequelize', 'postgresjs', 'drizzle_postgresjs']

/** Each library behind PgBouncer in transaction mode, for the few tests that depend on both. */
export const POOLED_LIBRARIES = [...LIBRARIES, ...(hasPrisma ? ['prisma'] : [])]
  .filter(() => hasPgBouncer)
  .map((name) => driver(name, 'postgres', { locate: newPooledDatabase }))

/** Every driver. */
export const DRIVERS = [
  ...DATABASES,
  ...(hasNodeSqlite ? [driver('libsql', 'sqlite')] : []),
  ...(hasBetterSqlite() ? [driver('better-sqlite3', 'sqlite')] : []),
  ...(hasPgBouncer ? [driver('pgbouncer', 'postgres', { connector: 'pg', locate: newPooledDatabase })] : []),
  ...(hasPostgres ? LIBRARIES.map((name) => driver(name, 'postgres')) : []),
  ...(hasPostgres && hasPrisma ? [driver('prisma', 'postgres')] : []),
]
