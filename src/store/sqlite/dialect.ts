import type { SqlDialect } from '../database.js'
import { raw, sql } from '../sql.js'

export const SQLITE: SqlDialect = {
  name: 'sqlite',
  now: raw("CAST(round((julianday('now') - 2440587.5) * 86400000) AS integer)"),
  random: raw('((random() & 1023) / 1024.0)'),
  // A writer has the whole database to itself, so no row or schema lock is needed.
  skipLocked: raw(''),
  lockSchema: () => undefined,
  rowAddress: 'rowid',
  types: { id: 'text', sequence: 'integer PRIMARY KEY AUTOINCREMENT' },
  findTable: (name) => sql`SELECT 'main' AS home FROM sqlite_master WHERE type = 'table' AND name = ${name}`,
  enterSchema: () => undefined,
  createSchema: () => undefined,
  limitLockWait: () => undefined,
  // Outside a trigger, the name of a constraint is the only way for a script to word an error.
  adoptTable: (_model, table, column) => [
    `CREATE TEMP TABLE ${table}_check (found integer
  CONSTRAINT "The store needs the name ${table}, which another table has. Rename that table." CHECK (found))`,
    `INSERT INTO temp.${table}_check SELECT count(*) FROM pragma_table_info('${table}') WHERE name = '${column}'`,
    `DROP TABLE temp.${table}_check`,
  ],
  takeLock: () => raw('true'),
  limit: (count) => sql`LIMIT ${count}`,
  isIn: (column, values) => sql`${column} IN (SELECT value FROM json_each(${JSON.stringify(values)}))`,
  listOf: (values) => sql`(SELECT value FROM json_each(${JSON.stringify(values)})) AS list`,
  itemOfValue: (index) => raw(`json_extract(value, '$[${index}]')`),
  // CROSS JOIN fixes the order of the loops, and the index gives each range's rows in order. A sort would read every
  // row.
  lockInRanges: (table, where, _order, limit) => sql`SELECT id FROM ranges CROSS JOIN ${table} WHERE ${where} ${limit}`,
  isInQuery: (column, query) => sql`${column} IN (${query})`,
  lookUp: (map, key) => sql`json_extract(${JSON.stringify(map)}, '$."' || ${key} || '"')`,
}
