import type { SqlDialect } from '../database.js'
import { functionLike } from '../postgres/ownership.js'
import { raw } from '../sql.js'
import { claimStatement } from './claim-statement.js'
import { SORT_KEY } from './priority.js'

/** The tables that version 2 adds for jobs, without their prefix. Each becomes a member of `Tables`. */
export const JOB_TABLES = ['checkpoints', 'job_steps', 'job_keys', 'job_errors'] as const

/** The exact condition of the index on dead jobs. A planner cannot tell that version 1's index fits this condition too. */
export const IS_DEAD = "NULLIF(state, 'dead') IS NULL"

/**
 * The statements that upgrade the job tables to version 2. They only add, because version 1's code runs on the result.
 * Each is safe to run twice, since users may apply the printed script again. SQLite cannot add a column in such a
 * script, so a job's new data is kept in side tables.
 */
export function jobsVersion2(p: string, dialect: SqlDialect): string[] {
  const { adoptTable } = dialect
  const { id } = dialect.types
  return [
    `CREATE TABLE IF NOT EXISTS ${p}checkpoints (
  job ${id} NOT NULL,
  digest ${id} NOT NULL,
  writes integer NOT NULL,
  written_by integer NOT NULL,
  skipped_by integer,
  PRIMARY KEY (job, digest)
)`,
    ...adoptTable(`${p}jobs`, `${p}checkpoints`, 'written_by'),

    `CREATE TABLE IF NOT EXISTS ${p}job_steps (
  job ${id} NOT NULL,
  step_name ${id} NOT NULL,
  result text,
  PRIMARY KEY (job, step_name)
)`,
    ...adoptTable(`${p}jobs`, `${p}job_steps`, 'step_name'),

    // This table holds the latest job that was enqueued with each unique key.
    `CREATE TABLE IF NOT EXISTS ${p}job_keys (
  name ${id} NOT NULL,
  unique_key ${id} NOT NULL,
  job ${id} NOT NULL,
  PRIMARY KEY (name, unique_key)
)`,
    ...adoptTable(`${p}jobs`, `${p}job_keys`, 'unique_key'),
    `CREATE INDEX IF NOT EXISTS ${p}job_keys_job ON ${p}job_keys (job)`,

    // This table holds the stack and time of a job's last thrown error. A row is valid only while `message` equals the
    // job's `error`.
    `CREATE TABLE IF NOT EXISTS ${p}job_errors (
  job ${id} PRIMARY KEY,
  message text NOT NULL,
  stack text,
  failed_at bigint NOT NULL
)`,
    ...adoptTable(`${p}jobs`, `${p}job_errors`, 'failed_at'),

    `CREATE INDEX IF NOT EXISTS ${p}jobs_order ON ${p}jobs (name, ${SORT_KEY}) WHERE due_at IS NOT NULL`,
    // `status()` reads this index. Only a dead job has an entry, so the index costs other jobs nothing.
    `CREATE INDEX IF NOT EXISTS ${p}jobs_dead_name ON ${p}jobs (name, id) WHERE ${IS_DEAD}`,
    ...(dialect.name === 'postgres' ? claimFunction(p, dialect) : []),
  ]
}

/**
 * Planning a claim costs more than running it. A function keeps its plan, and unlike a prepared statement is safe behind a
 * pooler. That plan may be made while the table is empty, so the planner is left no choice but the indexes.
 */
function claimFunction(p: string, dialect: SqlDialect): string[] {
  const parameters = { name: raw('job_name'), count: raw('wanted'), leaseMs: raw('lease_ms') }
  const [claim] = claimStatement(dialect, raw(`${p}jobs`), parameters).texts
  return [
    `CREATE OR REPLACE FUNCTION ${p}jobs_claim(home text, job_name text, wanted integer, lease_ms bigint)
RETURNS TABLE (id text, token integer, attempts integer, input text, cursor text, error text) LANGUAGE plpgsql
SET search_path = pg_catalog SET plan_cache_mode = force_generic_plan SET jit = off
SET enable_seqscan = off SET enable_bitmapscan = off SET enable_sort = off AS $$
#variable_conflict use_column
DECLARE
  unused text := set_config('search_path', home || ', pg_temp', true);
BEGIN
  RETURN QUERY ${claim};
END $$`,
    `GRANT EXECUTE ON FUNCTION ${p}jobs_claim TO PUBLIC`,
    functionLike(`${p}jobs`, `${p}jobs_claim`),
  ]
}
