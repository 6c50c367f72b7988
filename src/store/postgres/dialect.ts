import type { SqlDialect } from '../database.js'
import { raw, sql } from '../sql.js'
import { enterNamedSchema } from './named-schema.js'
import { tableLike } from './ownership.js'

export const POSTGRES: SqlDialect = {
  name: 'postgres',
  // Unlike clock_timestamp(), statement_timestamp() can bound an index scan.
  now: raw("CAST(date_part('epoch', statement_timestamp()) * 1000 AS bigint)"),
  random: raw('random()'),
  skipLocked: raw('FOR UPDATE SKIP LOCKED'),
  // A store on the search path may be in any schema, so its lock excludes every store with the same prefix. A store in
  // a named schema also excludes the other stores in that schema, whatever their prefix, because each might create the
  // schema.
  lockSchema: (prefix, schema) =>
    schema === undefined
      ? sql`SELECT CAST(pg_advisory_xact_lock(hashtext(${`${prefix}schema`})) AS text)`
      : sql`SELECT CAST(pg_advisory_xact_lock_shared(hashtext(${`${prefix}schema`})) AS text) AS shared,
          CAST(pg_advisory_xact_lock(hashtext('lameduck.schema'), hashtext(${schema})) AS text) AS own`,
  rowAddress: 'ctid',
  types: { id: 'text COLLATE "C"', sequence: 'bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY' },
  findTable: (name, schema) =>
    schema === undefined
      ? sql`SELECT CAST(CAST(relnamespace AS regnamespace) AS text) AS home FROM pg_class WHERE oid = to_regclass(${name})`
      : sql`SELECT quote_ident(schemaname) AS home FROM pg_tables
          WHERE schemaname = CAST(${schema} AS text) AND tablename = CAST(${name} AS text)`,
  createSchema: (schema) => raw(enterNamedSchema(schema)),
  enterSchema: (home) => sql`SELECT set_config('search_path', ${home}, true)`,
  limitLockWait: (timeoutMs) => raw(`SET LOCAL lock_timeout = ${timeoutMs}`),
  adoptTable: (model, table, column) => [tableLike(model, table, column)],
  takeLock: (name) => sql`CAST(pg_advisory_xact_lock(hashtextextended(${name}, 0)) AS text) IS NOT NULL`,
  // A queue's statistics are always stale. With the count hidden, the planner reads the index in order instead of
  // sorting a backlog that it believes to be small.
  limit: (count) => sql`LIMIT (SELECT CAST(${count} AS bigint))`,
  // The values go as one JSON string, because adapters disagree on how to pass an array.
  isIn: (column, values) => {
    const type = raw(typeof values[0] === 'number' ? 'bigint' : 'text')
    return sql`${column} = ANY (ARRAY(SELECT CAST(json_array_elements_text(CAST(CAST(${JSON.stringify(values)} AS text) AS json)) AS ${type})))`
  },
  listOf: (values) => sql`json_array_elements_text(CAST(CAST(${JSON.stringify(values)} AS text) AS json)) AS list`,
  itemOfValue: (index) => raw(`(CAST(value AS json) ->> ${index})`),
  lockInRanges: (table, where, order, limit) => sql`SELECT id FROM ranges,
    LATERAL (SELECT id FROM ${table} WHERE ${where} ORDER BY ${order} ${limit} FOR UPDATE SKIP LOCKED) AS due ${limit}`,
  // An array is computed once. A join might run the locking query again, and take more rows than asked for.
  isInQuery: (column, query) => sql`${column} = ANY (ARRAY(${query}))`,
  lookUp: (map, key) => sql`((SELECT CAST(CAST(${JSON.stringify(map)} AS text) AS jsonb)) ->> ${key})`,
}
