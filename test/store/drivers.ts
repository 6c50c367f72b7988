import { mkdtempSync, rmSync } from 'node:fs'
import { tmpdir } from 'node:os'
import { join } from 'node:path'
import pg from 'pg'
import { afterAll } from 'vitest'
import { installed } from '../support/programs.js'
import { INITDB, startPostgres } from '../support/servers/postgres.js'
import { connect } from './connect.js'

const hasPostgres = installed(INITDB, 'apt-get install postgresql')
/** CI runs this folder on Node 22 and 24 as well, which have it. */
const hasNodeSqlite = process.getBuiltinModule('node:sqlite') !== undefined

let server
let databases = 0
afterAll(async () => (await server)?.stop())

async function newPostgresDatabase() {
  server ??= startPostgres()
  const { url } = await server
  const name = `test_${databases++}`
  const admin = new pg.Client(url)
  await admin.connect()
  await admin.query(`create database ${name}`).finally(() => admin.end())
  return url.replace(/postgres$/, name)
}

function newSqliteFile(t) {
  const folder = mkdtempSync(join(tmpdir(), 'lameduck-store-'))
  t.onTestFinished(() => rmSync(folder, { recursive: true, force: true }))
  return join(folder, 'store.db')
}

/** `newDatabase(t)` resolves to an empty database: `open(options)` connects to it, and `env` lets a child do so. */
function driver(name, database, { connector = name, locate = database === 'sqlite' ? newSqliteFile : newPostgresDatabase } = {}) {
  async function newDatabase(t) {
    const location = await locate(t)
    async function open(options) {
      const connection = await connect(connector, location, options)
      t.onTestFinished(() => connection.close().catch(() => {}))
      return connection
    }
    return { location, open, env: { STORE_DRIVER: connector, STORE_LOCATION: location } }
  }
  return { name, database, newDatabase, open: async (t, options) => (await newDatabase(t)).open(options) }
}

const sqlite = driver(hasNodeSqlite ? 'node:sqlite' : 'libsql', 'sqlite')

/** One driver for each database, for tests that are slow or that do not depend on the driver. */
export const DATABASES = [sqlite, ...(hasPostgres ? [driver('pg', 'postgres')] : [])]

/** Every driver. */
export const DRIVERS = [...DATABASES]
