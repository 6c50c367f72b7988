// On PostgreSQL this statement is stored as a function, which keeps its plan. So a change to it needs a new migration.
import type { SqlDialect } from '../database.js'
import { raw, type Sql, sql } from '../sql.js'
import { PRIORITY_SPAN, SORT_KEY } from './priority.js'

export const CRASHED = 'its process died, stalled or lost the database'

const MAX_CRASH_BACKOFF_MS = 300_000
const KEY = raw(SORT_KEY)
const SPAN = raw(String(PRIORITY_SPAN))

/** Each field is a value, or the name of a parameter of the PostgreSQL function. */
interface ClaimParameters {
  name: string | Sql
  count: number | Sql
  leaseMs: number | Sql
}

/** Takes due jobs, the highest priority first. The attempt is counted now, because a crash will not get to count it. */
export function claimStatement(dialect: SqlDialect, table: Sql, parameters: ClaimParameters): Sql {
  return sql`UPDATE ${table}
    SET state = 'running', token = token + 1, attempts = attempts + 1,
      due_at = ${leaseEnd(dialect, parameters.leaseMs, raw('attempts'))},
      error = CASE WHEN state = 'running' THEN ${raw(`'${CRASHED}'`)} ELSE error END
    WHERE ${dialect.isInQuery(raw('id'), due(dialect, table, parameters))}
    RETURNING id, token, attempts, input, cursor, error`
}

/**
 * The SQL for the end of a lease. A crash shows only as a lease that runs out, so the backoff after a crash is part of
 * the lease. The backoff is random, so that jobs which died together with a crashing job do not run beside it again.
 */
export function leaseEnd({ now, random }: SqlDialect, leaseMs: number | Sql, earlierTries: Sql): Sql {
  const longest = sql`CASE WHEN ${earlierTries} > 8 THEN ${raw(String(MAX_CRASH_BACKOFF_MS))} ELSE 1000 * ((1 << ${earlierTries}) - 1) END`
  return sql`${now} + ${leaseMs} + CAST(${random} * ${longest} AS bigint)`
}

/**
 * Selects the due jobs. The query hops through the index from one priority to the next, and so reads no job that is not
 * yet due.
 */
function due({ now, lockInRanges }: SqlDialect, table: Sql, { name, count }: ClaimParameters): Sql {
  const unfinished = sql`name = ${name} AND due_at IS NOT NULL`
  const firstRange = (where: Sql) => sql`(SELECT ${KEY} - due_at FROM ${table} WHERE ${where} ORDER BY ${KEY} LIMIT 1)`
  const isDue = sql`${unfinished} AND ${KEY} BETWEEN start AND start + ${now}`
  return sql`WITH RECURSIVE ranges (start) AS (SELECT ${firstRange(unfinished)}
      UNION ALL SELECT ${firstRange(sql`${unfinished} AND ${KEY} >= start + ${SPAN}`)} FROM ranges WHERE start IS NOT NULL)
    ${lockInRanges(table, isDue, KEY, sql`LIMIT ${count}`)}`
}
