import { retry } from '../background/retry.js'
import { invalidOption, LameduckError } from '../common/errors.js'
import { type Database, type Row, rowsOf, type SqlDialect } from './database.js'
import { JOB_TABLES, jobsVersion2 } from './jobs/version-2.js'
import { keysVersion2 } from './keys/version-2.js'
import { OUTBOX_TABLES, outboxVersion2 } from './outbox/version-2.js'
import { raw, type Sql, sql } from './sql.js'

export const DEFAULT_PREFIX = 'lameduck_'
const UPGRADE_LOCK_TIMEOUT_MS = 500
const UPGRADE_RETRIES = { attempts: 20, delay: '500ms', maxDelay: '2s' } as const

export const TABLE_NAMES = [
  'schema',
  'keys',
  'outbox',
  'relay',
  'jobs',
  'ticks',
  ...JOB_TABLES,
  ...OUTBOX_TABLES,
] as const

export type Tables = Record<(typeof TABLE_NAMES)[number], Sql>

export interface SchemaSettings {
  readonly prefix: string
  /** Without a schema, the tables are found on the search path. */
  readonly schema?: string | undefined
  readonly migrate: boolean
}

interface Migration {
  /**
   * The oldest version whose code still works on this schema. During a rollout the previous release runs on it, so
   * a migration may only add, unless the release before it had already stopped using what it removes.
   */
  readonly oldestCode: number
  statements(prefix: string, dialect: SqlDialect): string[]
}

/** A released migration never changes. Times are milliseconds since 1970, and payloads are JSON text. */
const MIGRATIONS: readonly Migration[] = [
  {
    oldestCode: 1,
    statements: (p, { types: { id, sequence } }) => [
      `CREATE TABLE IF NOT EXISTS ${p}schema (version integer PRIMARY KEY, oldest_code integer NOT NULL)`,

      `CREATE TABLE IF NOT EXISTS ${p}keys (
  kind ${id} NOT NULL,
  scope ${id} NOT NULL,
  key ${id} NOT NULL,
  fingerprint text NOT NULL,
  result text,
  expires_at bigint NOT NULL,
  PRIMARY KEY (kind, scope, key)
)`,
      `CREATE INDEX IF NOT EXISTS ${p}keys_expiry ON ${p}keys (expires_at)`,

      `CREATE TABLE IF NOT EXISTS ${p}outbox (
  seq ${sequence},
  id text NOT NULL,
  topic text NOT NULL,
  key ${id},
  payload text,
  state text NOT NULL DEFAULT 'ready',
  attempts integer NOT NULL DEFAULT 0,
  retry_at bigint,
  error text
)`,
      `CREATE INDEX IF NOT EXISTS ${p}outbox_ready ON ${p}outbox (seq) WHERE state = 'ready'`,
      `CREATE INDEX IF NOT EXISTS ${p}outbox_blocked ON ${p}outbox (key) WHERE state <> 'ready'`,
      `CREATE INDEX IF NOT EXISTS ${p}outbox_retry ON ${p}outbox (retry_at) WHERE retry_at IS NOT NULL`,
      `CREATE TABLE IF NOT EXISTS ${p}relay (id integer PRIMARY KEY, owner text NOT NULL, until bigint NOT NULL)`,
      `INSERT INTO ${p}relay VALUES (1, '', 0) ON CONFLICT DO NOTHING`,

      `CREATE TABLE IF NOT EXISTS ${p}jobs (
  id ${id} PRIMARY KEY,
  name ${id} NOT NULL,
  input text,
  state text NOT NULL DEFAULT 'waiting',
  due_at bigint,
  token integer NOT NULL DEFAULT 0,
  attempts integer NOT NULL DEFAULT 0,
  cursor text,
  result text,
  error text,
  expires_at bigint
)`,
      `CREATE INDEX IF NOT EXISTS ${p}jobs_due ON ${p}jobs (name, due_at) WHERE due_at IS NOT NULL`,
      `CREATE INDEX IF NOT EXISTS ${p}jobs_dead ON ${p}jobs (id) WHERE state = 'dead'`,
      `CREATE INDEX IF NOT EXISTS ${p}jobs_expiry ON ${p}jobs (expires_at) WHERE expires_at IS NOT NULL`,

      `CREATE TABLE IF NOT EXISTS ${p}ticks (name ${id} PRIMARY KEY, due_at bigint NOT NULL)`,
    ],
  },
  {
    oldestCode: 1,
    statements: (p, dialect) => [
      ...keysVersion2(p, dialect),
      ...jobsVersion2(p, dialect),
      ...outboxVersion2(p, dialect),
    ],
  },
]

export function requirePrefix(prefix: string): string {
  if (typeof prefix === 'string' && /^[a-z_][a-z0-9_]{0,39}$/.test(prefix)) return prefix
  throw invalidOption(`prefix is ${JSON.stringify(prefix)}. Give up to 40 lower-case letters, digits and underscores.`)
}

/**
 * Returns the tables' names. With the schema `home`, the names mean the same whatever `search_path` a user's
 * transaction sets.
 */
export function tablesOf(prefix: string, home?: string): Tables {
  const start = home === undefined ? prefix : `${home}.${prefix}`
  return Object.fromEntries(TABLE_NAMES.map((name) => [name, raw(start + name)])) as Tables
}

/**
 * Returns the quoted schema from a PostgreSQL table's name in `Tables`. A prefix holds no dot, so the last dot ends the
 * schema.
 */
export function schemaOf(table: Sql): string {
  const [name = ''] = table.texts
  return name.slice(0, name.lastIndexOf('.'))
}

/** Returns the statements of every migration after version `from`, with the rows that record the versions. */
function migrationStatements(dialect: SqlDialect, prefix: string, from = 0): string[] {
  requirePrefix(prefix)
  return MIGRATIONS.flatMap(({ oldestCode, statements }, index) => {
    const record = `INSERT INTO ${prefix}schema VALUES (${index + 1}, ${oldestCode}) ON CONFLICT DO NOTHING`
    return index < from ? [] : [...statements(prefix, dialect), record]
  })
}

export function migrationScript(dialect: SqlDialect, prefix: string): string {
  return `${migrationStatements(dialect, prefix).join(';\n\n')};\n`
}

/**
 * Creates or upgrades the tables in one transaction, so a process that is killed halfway leaves nothing. Opening a
 * current schema needs no DDL rights.
 */
export async function ensureSchema<Tx>(db: Database<Tx>, { prefix, schema, migrate }: SchemaSettings): Promise<Tables> {
  const { dialect } = db
  const findTable = dialect.findTable(`${prefix}schema`, schema)
  const tablesAt = (place: Row | undefined) =>
    tablesOf(prefix, dialect.name === 'postgres' ? String(place?.home) : undefined)
  const readVersion = (place: Row) =>
    sql`SELECT version, oldest_code AS oldest FROM ${tablesAt(place).schema} ORDER BY version DESC LIMIT 1`

  // The search path is read first, so that tables which another replica creates meanwhile are not taken for an older
  // store.
  const [onPath] = await db.query(dialect.findTable(`${prefix}schema`))
  const [place] = schema === undefined ? [onPath] : await db.query(findTable)
  if (onPath && !place) {
    throw new LameduckError(
      'LAMEDUCK_SCHEMA_ELSEWHERE',
      `The store's tables are in the schema ${onPath.home}, and ${JSON.stringify(schema)} would start empty. ` +
        'Move them there with ALTER TABLE … SET SCHEMA, or give this store another prefix.',
    )
  }
  const found = place ? versionIn(await db.query(readVersion(place))) : 0
  if (found >= MIGRATIONS.length) return tablesAt(place)
  if (!migrate) {
    throw new LameduckError(
      'LAMEDUCK_SCHEMA_OUTDATED',
      `The store's tables are at version ${found}, and this release needs ${MIGRATIONS.length}. ` +
        'Run the SQL that "lameduck schema" prints, or drop migrate: false.',
    )
  }
  const migration = () =>
    db.ownTransaction(function* () {
      const lock = dialect.lockSchema(prefix, schema)
      if (lock) yield lock
      // Another replica may have migrated while we waited for the lock.
      const [existing] = yield* rowsOf(findTable)
      const from = existing ? versionIn(yield* rowsOf(readVersion(existing))) : 0
      // New tables belong beside the old ones, which need not be in the first schema of the search path.
      const enter = existing ? dialect.enterSchema(String(existing.home)) : schema && dialect.createSchema(schema)
      if (enter) yield enter
      // While the upgrade waits for a table, every write of the running release waits behind it.
      const limit = existing && dialect.limitLockWait(UPGRADE_LOCK_TIMEOUT_MS)
      if (limit) yield limit
      for (const statement of migrationStatements(dialect, prefix, from)) yield raw(statement)
      return (yield* rowsOf(findTable))[0]
    })
  // A node may die holding the lock, and a long transaction may hold a table that is to be altered.
  return tablesAt(await retry(migration, { retryIf: db.isContention, ...(place && UPGRADE_RETRIES) }))
}

function versionIn([row]: Row[]): number {
  if (Number(row?.oldest) > MIGRATIONS.length) {
    throw new LameduckError(
      'LAMEDUCK_SCHEMA_TOO_NEW',
      `The store's tables are at version ${row?.version}, which this release of lameduck cannot use. Upgrade it.`,
    )
  }
  return Number(row?.version ?? 0)
}
