import { statSync } from 'node:fs'
import { createRequire } from 'node:module'
import { join, resolve } from 'node:path'
import { unescape as unescapeUrl } from 'node:querystring'
import type { Pool, PoolConfig } from 'pg'
import { LameduckError, messageOf } from '../common/errors.js'
import { fromPostgresJs } from '../integrations/postgres-js.js'
import type { StoreMode } from '../store/database.js'
import { type PostgresOptions, postgresStore } from '../store/postgres/index.js'
import { SqliteDatabase, type SqliteHandle } from '../store/sqlite/database.js'
import { SOURCE, type StoreSource } from '../store/status/calls.js'
import { openStore, settingsOf } from '../store/store.js'
import type { Store } from '../store/types.js'
import { usageError } from './usage.js'

const CONNECT_TIMEOUT_MS = 10_000
const POSTGRES_URL = /^postgres(ql)?:\/\//i

export type OpenStore = Pick<
  Store<unknown, StoreMode>,
  'status' | 'retryJob' | 'discardJob' | 'retryMessage' | 'discardMessage'
> & { readonly [SOURCE]: StoreSource }

export interface StoreAddress {
  /** A PostgreSQL URL or the path of an SQLite file. */
  location: string
  /** The flag or variable that gave `location`. Errors name this instead, since a URL may hold a password. */
  origin: string
  prefix: string
  schema: string | undefined
}

interface StoreConnection {
  open(options: PostgresOptions): Promise<unknown>
  close(): unknown
}

/** Maps a package's name to the way to connect through it. The first package that the project has is used. */
type Drivers = Record<string, (library: never, location: string) => StoreConnection>

type PostgresJsModule = (
  url: string,
  options: object,
) => Parameters<typeof fromPostgresJs>[0] & { end(): Promise<void> }

/** To support another library, add an entry here that gives `postgresStore` an adapter. */
const POSTGRES_DRIVERS: Drivers = {
  pg(library: { Pool: new (config: PoolConfig) => Pool }, connectionString) {
    const pool = new library.Pool({ connectionString, connectionTimeoutMillis: CONNECT_TIMEOUT_MS, max: 4 })
    return { open: (options) => postgresStore(pool, options), close: () => pool.end() }
  },
  postgres(library: PostgresJsModule & { default?: PostgresJsModule }, url) {
    // Version 4 is an ES module, and version 3 is the function itself.
    const sql = (library.default ?? library)(url, { connect_timeout: CONNECT_TIMEOUT_MS / 1000, max: 4, onnotice() {} })
    return { open: (options) => postgresStore(fromPostgresJs(sql), options), close: () => sql.end() }
  },
}

type SqliteClass = new (file: string) => SqliteHandle & { close(): void }

const SQLITE_DRIVERS: Drivers = {
  'better-sqlite3': throughSqlite,
  libsql: throughSqlite,
  'node:sqlite': (library: { DatabaseSync: SqliteClass }, file) => throughSqlite(library.DatabaseSync, file),
}

/** Unlike `sqliteStore`, this function does not set the journal mode, since that would change the file for good. */
function throughSqlite(Database: SqliteClass, file: string): StoreConnection {
  const handle = new Database(file)
  return {
    async open(options) {
      const settings = settingsOf('lameduck store', options)
      handle.exec(`PRAGMA busy_timeout = ${settings.lockTimeout}; PRAGMA synchronous = FULL`)
      return openStore(new SqliteDatabase(handle, settings.lockTimeout), settings)
    },
    close: () => handle.close(),
  }
}

function connectThrough(drivers: Drivers, location: string): StoreConnection {
  const require = createRequire(join(process.cwd(), 'package.json'))
  const problems: string[] = []
  for (const [name, connect] of Object.entries(drivers)) {
    try {
      return connect(require(name) as never, location)
    } catch (error) {
      // A native driver that was built for another version of Node fails here, and the next driver may still work.
      problems.push(`  ${name}: ${messageOf(error).split('\n')[0]}`)
    }
  }
  const advice = `No driver works from ${process.cwd()}. Run this in your service's folder, or install one of these:`
  throw new Error([advice, ...problems].join('\n'))
}

function connect({ location, origin, schema }: StoreAddress): StoreConnection {
  if (POSTGRES_URL.test(location)) {
    // The driver would take a piece of an unescaped password for the host or the database, and print it in an error.
    if (/^[^/?#]*[/?#].*@/s.test(location.replace(POSTGRES_URL, ''))) {
      throw usageError(`The URL in ${origin} has an @ after its host. Percent-encode any @ / ? or # in its password.`)
    }
    return connectThrough(POSTGRES_DRIVERS, location)
  }
  if (!isFile(location)) {
    // Anything but a plain path may be another kind of connection string, with a password in it.
    const shown = /^[\w./-]+$/.test(location) ? ` There is no file ${resolve(location)}.` : ''
    throw usageError(`${origin} is neither a postgres:// URL nor an SQLite file.${shown}`)
  }
  if (schema !== undefined) throw usageError('--schema is for PostgreSQL, and this is an SQLite file.')
  return connectThrough(SQLITE_DRIVERS, resolve(location))
}

function isFile(path: string): boolean {
  try {
    return statSync(path).isFile()
  } catch (error) {
    if ((error as NodeJS.ErrnoException).code === 'EACCES') throw usageError('This user may not open the SQLite file.')
    return false
  }
}

/**
 * Opens the store without migrating it, and runs `work`. Errors are safe to print: they hold no secret from the URL.
 */
export async function withStore<Result>(
  address: StoreAddress,
  work: (store: OpenStore) => Promise<Result>,
): Promise<Result> {
  const { prefix, schema } = address
  let connection: StoreConnection | undefined
  try {
    connection = connect(address)
    return await work(
      (await connection.open({ prefix, migrate: false, ...(schema !== undefined && { schema }) })) as OpenStore,
    )
  } catch (error) {
    throw explained(error, address)
  } finally {
    await connection?.close()
  }
}

function explained(error: unknown, { location, origin, prefix, schema }: StoreAddress): LameduckError {
  if (!(error instanceof LameduckError)) {
    // A host with several addresses fails with an AggregateError, whose own message is empty.
    const causes = error instanceof AggregateError ? error.errors : [error]
    const message = withoutSecrets(causes.map(messageOf).join('; '), location)
    return new LameduckError('LAMEDUCK_STORE_FAILED', `Cannot use the database in ${origin}: ${message}`)
  }
  if (error.code !== 'LAMEDUCK_SCHEMA_OUTDATED') return error
  const [found, needed] = error.message.match(/\d+/g) ?? []
  const where = schema === undefined ? '' : ` in the schema ${schema}`
  return new LameduckError(
    error.code,
    found === '0'
      ? `The database in ${origin} has no store: there is no table ${prefix}schema${where}. Check --prefix and --schema.`
      : `The store's tables are at version ${found}, and this command needs ${needed}. It never migrates, and has changed nothing. ` +
          'The tables are upgraded when a service starts on this release, or by the SQL that "lameduck schema" prints. ' +
          "Until then, use your service's own store.deadJobs() and store.parkedMessages().",
  )
}

function withoutSecrets(text: string, location: string): string {
  if (!POSTGRES_URL.test(location)) return text
  const passwords = [...location.matchAll(/^\w+:\/\/[^:/@]*:(.*)@|password=([^&]*)/gs)].map(([, a, b]) => a ?? b ?? '')
  return [location, ...passwords, ...passwords.map((password) => unescapeUrl(password))]
    .filter((secret) => secret !== '')
    .reduce((rest, secret) => rest.replaceAll(secret, '***'), text)
}
