// This file builds the one statement behind `status()`. Every part of the statement reads an index and stops at a cap,
// so its cost does not grow with the tables, and no writer has to keep a counter.

import { type Database, type Row, rowsOf } from '../database.js'
import { IS_DEAD } from '../jobs/version-2.js'
import { HAS_FAILED } from '../outbox/outbox.js'
import type { Tables } from '../schema.js'
import { raw, type Sql, sql } from '../sql.js'

/** The backlogs of due jobs and unsent messages are counted further than the rest, to show whether they shrink. */
const MAX_BACKLOG_ROWS = 100_000
const MAX_ROWS = 20_000
const MAX_NAMES = 1000
/** The names that have more jobs than this in a state share that state's cap. */
const FEW_JOBS = 20
const MAX_LISTED_KEYS = 100

/**
 * A queue's statistics are always stale, so the planner is left no choice but the indexes. JIT is off, since compiling
 * the plan would take longer than running it. The timeouts free the connection, which the pool's `end` waits for.
 */
const POSTGRES_SETTINGS = raw(`SELECT set_config('jit', 'off', true), set_config('enable_seqscan', 'off', true),
  set_config('enable_bitmapscan', 'off', true), set_config('enable_sort', 'off', true),
  set_config('max_parallel_workers_per_gather', '0', true),
  set_config('lock_timeout', '1s', true), set_config('statement_timeout', '10s', true)`)

/** One row of the answer. */
export interface Figure {
  kind: string
  /** A job's name, or a blocked key. */
  name: string
  value: number
  /** Whether the count stopped at its cap. */
  isCapped: boolean
  /** The id and the topic of the message that the figure is about. */
  id: string
  topic: string
}

const NO_TEXT = raw('CAST(NULL AS text)')
const NOW = raw('(SELECT now FROM clock)')
const number = (value: number) => raw(String(value))

interface Columns {
  name?: Sql
  value?: Sql
  cap?: Sql
  id?: Sql
  topic?: Sql
}

function select(kind: Sql | string, { name, value, cap, id, topic }: Columns): Sql {
  const whole = (part = raw('NULL')) => sql`CAST(${part} AS bigint)`
  return sql`SELECT ${typeof kind === 'string' ? raw(`'${kind}'`) : kind} AS kind, ${name ?? NO_TEXT} AS name,
    ${whole(value)} AS value, ${whole(cap)} AS cap, ${id ?? NO_TEXT} AS id, ${topic ?? NO_TEXT} AS topic`
}

/**
 * Counts rows up to a cap. The query reads one row past the cap, which tells a full count from a count that was cut
 * short.
 */
const countUpTo = (cap: Sql, rows: Sql) => sql`(SELECT count(*) FROM (SELECT 1 AS one ${rows} LIMIT ${cap} + 1) AS few)`

const joined = (parts: Sql[], between: string) => parts.reduce((all, part) => sql`${all}${raw(between)}${part}`)

/** Steps from name to name in an index, so that a name with many jobs hides no other name. */
function namesWhere(table: string, jobs: Sql, condition: string): Sql {
  const namePast = (name: string) =>
    sql`(SELECT name FROM ${jobs} WHERE ${raw(condition)} AND name > ${raw(name)} ORDER BY name LIMIT 1)`
  return sql`${raw(table)}_walk (name, place) AS (
      SELECT ${namePast("''")}, 1
      UNION ALL SELECT ${namePast('w.name')}, place + 1 FROM ${raw(table)}_walk w
      WHERE w.name IS NOT NULL AND place <= ${number(MAX_NAMES)}
    ),
    ${raw(table)} AS MATERIALIZED (SELECT name FROM ${raw(table)}_walk WHERE name IS NOT NULL)`
}

function jobFigures({ jobs }: Tables): { tables: Sql[]; selects: Sql[] } {
  const due = sql`FROM ${jobs} WHERE name = n.name AND due_at <= ${NOW} ORDER BY due_at`
  // A running job's `due_at` is the end of its lease, so running jobs sort before all but the nearest delayed jobs.
  const later = sql`FROM ${jobs} WHERE name = n.name AND due_at > ${NOW} ORDER BY due_at`
  const dead = sql`FROM ${jobs} WHERE name = n.name AND ${raw(IS_DEAD)}`
  const ranges = [
    { kind: 'due', names: raw('unfinished'), rows: due, total: MAX_BACKLOG_ROWS },
    { kind: 'later', names: raw('unfinished'), rows: later, total: MAX_ROWS },
    { kind: 'dead', names: raw('with_dead'), rows: dead, total: MAX_ROWS },
  ]
  const capOf = (kind: string) => raw(`(SELECT cap FROM ${kind}_share)`)
  const [name, few] = [raw('n.name'), number(FEW_JOBS)]
  const running = sql`(SELECT count(*) FROM (SELECT state ${later} LIMIT ${capOf('later')}) AS few WHERE state = 'running')`
  const countOfNames = (table: string) =>
    sql`${select(`${table}_names`, { value: raw('count(*)'), cap: number(MAX_NAMES) })} FROM ${raw(table)}`
  return {
    tables: [
      namesWhere('unfinished', jobs, 'due_at IS NOT NULL'),
      namesWhere('with_dead', jobs, IS_DEAD),
      ...ranges.map(
        ({ kind, names, rows, total }) => sql`${raw(kind)}_share AS MATERIALIZED (
          SELECT CASE WHEN count(*) BETWEEN 1 AND ${number(total / FEW_JOBS)} THEN ${number(total)} / count(*) ELSE ${few} END AS cap
          FROM ${names} n WHERE ${countUpTo(few, rows)} > ${few})`,
      ),
      sql`finished AS MATERIALIZED (SELECT name, state FROM ${jobs} WHERE expires_at IS NOT NULL
        ORDER BY expires_at DESC LIMIT ${number(MAX_ROWS + 1)})`,
    ],
    selects: [
      ...ranges.map(
        ({ kind, names, rows }) =>
          sql`${select(kind, { name, value: countUpTo(capOf(kind), rows), cap: capOf(kind) })} FROM ${names} n`,
      ),
      sql`${select('running', { name, value: running })} FROM unfinished n`,
      sql`${select('oldest_due', { name, value: sql`(SELECT due_at ${due} LIMIT 1)` })} FROM unfinished n`,
      sql`${select(raw('state'), { name, value: raw('count(*)') })} FROM finished n GROUP BY n.name, state`,
      sql`${select('finished', { value: raw('count(*)'), cap: number(MAX_ROWS) })} FROM finished`,
      countOfNames('unfinished'),
      countOfNames('with_dead'),
    ],
  }
}

function outboxFigures({ outbox }: Tables): Sql[] {
  const count = (kind: string, max: number, rows: Sql) =>
    select(kind, { value: countUpTo(number(max), rows), cap: number(max) })
  // With a range in place of `=`, only the index on failed messages gives the order. Otherwise the planner might scan
  // the primary key.
  const failed = (state: string) =>
    sql`FROM ${outbox} WHERE ${HAS_FAILED} AND ${raw(`state BETWEEN '${state}' AND '${state}'`)} ORDER BY state, seq`
  const someFailed = sql`(SELECT id, topic, key, state, seq FROM ${outbox} WHERE ${HAS_FAILED}
    ORDER BY state DESC, seq DESC LIMIT ${number(MAX_ROWS)}) AS m`
  const message = { id: raw('m.id'), topic: raw('m.topic') }
  return [
    count('ready', MAX_BACKLOG_ROWS, sql`FROM ${outbox} WHERE state = 'ready'`),
    count('in_line', MAX_BACKLOG_ROWS, sql`FROM ${outbox} WHERE NULLIF(state, 'ready') IS NOT NULL`),
    count('failing', MAX_ROWS, failed('failing')),
    count('parked', MAX_ROWS, failed('parked')),
    sql`${select('oldest_message', message)} FROM (SELECT id, topic FROM ${outbox} ORDER BY seq LIMIT 1) AS m`,
    sql`${select('blocked_keys', { value: raw('count(DISTINCT key)') })} FROM ${someFailed}`,
    ...['parked', 'failing'].map(
      (state) => sql`${select(`${state}_key`, { ...message, name: raw('m.key'), value: raw('m.seq') })} FROM (
        SELECT * FROM (SELECT id, topic, key, seq ${failed(state)} LIMIT ${number(MAX_ROWS)}) AS few
        WHERE key IS NOT NULL LIMIT ${number(MAX_LISTED_KEYS)}) AS m`,
    ),
  ]
}

/**
 * Whether the count of blocked keys has seen every failed message. If the failed messages reach the cap, there may be
 * more.
 */
export const seesAllBlockedKeys = (failedMessages: number) => failedMessages < MAX_ROWS

/** All figures are of one instant. On SQLite they take no write lock. */
export async function readFigures<Tx>(db: Database<Tx>, tables: Tables): Promise<Figure[]> {
  const jobs = jobFigures(tables)
  const selects = [select('now', { value: NOW }), ...jobs.selects, ...outboxFigures(tables)]
  const statement = sql`SELECT * FROM (
    WITH RECURSIVE clock AS MATERIALIZED (SELECT ${db.dialect.now} AS now), ${joined(jobs.tables, ',\n')}
    ${joined(selects, '\nUNION ALL ')}
  ) AS figures`
  const rows = await (db.dialect.name === 'sqlite'
    ? db.query(statement)
    : db.ownTransaction(function* () {
        yield POSTGRES_SETTINGS
        return yield* rowsOf(statement)
      }))
  return rows.filter(({ value, id }) => value !== null || id !== null).map(figureOf)
}

function figureOf(row: Row): Figure {
  const [value, cap] = [Number(row.value), Number(row.cap ?? Number.POSITIVE_INFINITY)]
  const { kind, name, id, topic } = row as Pick<Figure, 'kind' | 'name' | 'id' | 'topic'>
  return { kind, name, id, topic, value: Math.min(value, cap), isCapped: value > cap }
}
