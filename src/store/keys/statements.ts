import type { PipelinedTransactions, SqlDialect } from '../database.js'
import { OWN_STATEMENT } from '../postgres/silent-connections.js'
import { schemaOf } from '../schema.js'
import { raw, type Sql, sql } from '../sql.js'

export interface KeyClaim {
  kind: 'request' | 'message'
  scope: string
  key: string
  fingerprint: string
  ttl: number
}

/** The SQL of the keys' table. */
export class KeyStatements {
  readonly #dialect: SqlDialect
  readonly #table: Sql
  readonly #schema: string

  constructor(dialect: SqlDialect, table: Sql) {
    this.#dialect = dialect
    this.#table = table
    this.#schema = schemaOf(table)
  }

  /** A lock's name includes the table's schema and name, so that stores in one database do not share a lock. */
  lockName({ kind, scope, key }: KeyClaim): string {
    return JSON.stringify([this.#table.texts[0], kind, scope, key])
  }

  /** Selects a key's row, whose `fingerprint` is null if the key has expired. */
  find({ kind, scope, key }: KeyClaim): Sql {
    return sql`SELECT CASE WHEN expires_at >= ${this.#dialect.now} THEN fingerprint END AS fingerprint, result
      FROM ${this.#table} WHERE kind = ${kind} AND scope = ${scope} AND key = ${key}`
  }

  /**
   * Claims a key, and returns a row if the key is new or has expired. A duplicate waits here until the first call
   * commits or rolls back.
   */
  claim(claim: KeyClaim): Sql {
    const { kind, scope, key, fingerprint, ttl } = claim
    const { now, takeLock } = this.#dialect
    return sql`INSERT INTO ${this.#table} AS old (kind, scope, key, fingerprint, expires_at)
      SELECT ${kind}, ${scope}, ${key}, ${fingerprint}, ${now} + ${ttl} WHERE ${takeLock(this.lockName(claim))}
      ON CONFLICT (kind, scope, key) DO UPDATE
      SET fingerprint = excluded.fingerprint, result = NULL, expires_at = excluded.expires_at
      WHERE old.expires_at < ${now}
      RETURNING 1 AS claimed`
  }

  /**
   * Reads a key after a failed `claim`. That statement has locked the row, so the row is there even if it has expired
   * since.
   */
  read({ kind, scope, key }: KeyClaim): Sql {
    return sql`SELECT fingerprint, result FROM ${this.#table} WHERE kind = ${kind} AND scope = ${scope} AND key = ${key}`
  }

  /**
   * Stores the result with an upsert. An UPDATE would search the index, and under SERIALIZABLE that read conflicts with
   * the claims of other keys.
   */
  save({ kind, scope, key, fingerprint, ttl }: KeyClaim, result: string): Sql {
    return sql`INSERT INTO ${this.#table} (kind, scope, key, fingerprint, result, expires_at)
      VALUES (${kind}, ${scope}, ${key}, ${fingerprint}, ${result}, ${this.#dialect.now} + ${ttl})
      ON CONFLICT (kind, scope, key) DO UPDATE SET result = excluded.result`
  }

  /**
   * Selects `is_public`, which says whether every role may call the functions in the store's schema. This statement and
   * the next two are for PostgreSQL alone.
   */
  findSchemaAccess(): Sql {
    return sql`SELECT CAST(has_schema_privilege('public', relnamespace, 'USAGE') AS text) AS is_public
      FROM pg_class WHERE oid = to_regclass(${this.#table.texts[0]})`
  }

  /**
   * Takes the key's lock, and selects `found`. That column is null for a new key. Otherwise it is a JSON array of the
   * fingerprint and the result, or `[]` if the key must be claimed before the callback.
   */
  lockAndFind(
    claim: KeyClaim,
    pipelined: Pick<PipelinedTransactions<unknown>, 'lockTimeoutMs' | 'idleTimeoutMs'>,
  ): Sql {
    const timeouts = raw(`'${pipelined.lockTimeoutMs}', '${pipelined.idleTimeoutMs}'`)
    return sql`${raw(OWN_STATEMENT)}SELECT ${this.#table}_find(${this.#schema}, ${this.lockName(claim)}, ${claim.kind}, ${claim.scope}, ${claim.key}, ${timeouts}) AS found`
  }

  /** Writes the key with its result. If the key exists by then, the statement fails with a serialization failure. */
  claimLate(claim: KeyClaim, result: string | null, role: string): Sql {
    const { kind, scope, key, fingerprint, ttl } = claim
    return sql`SELECT WHERE ${this.#table}_save(${this.#schema}, ${role}, ${kind}, ${scope}, ${key}, ${fingerprint}, ${result}, ${String(ttl)})`
  }
}
