// This file reads the lists that `lameduck store` prints. Each page starts after a row and not at an offset, so rows
// that come or go between two pages neither repeat nor hide another.

import type { Row } from '../database.js'
import { HAS_FAILED } from '../outbox/outbox.js'
import { raw, type Sql, sql } from '../sql.js'
import { decode } from '../values.js'
import type { StoreSource } from './calls.js'
import { type CountedState, createdAtOf } from './status.js'

export const MESSAGE_STATES = ['ready', 'held', 'failing', 'parked', 'discarded'] as const

/** A row must match every field that is given. Jobs have no topic or key, and messages have no name. */
export interface Filter {
  ids?: string[] | undefined
  states?: string[] | undefined
  name?: string | undefined
  topic?: string | undefined
  key?: string | undefined
  /** Text that the last error's message contains. */
  error?: string | undefined
  /** `since` and `until` bound the time of creation, in milliseconds since 1970. */
  since?: number | undefined
  until?: number | undefined
}

export interface Page {
  limit: number
  /** The `next` of the page before. */
  after?: string | undefined
}

export interface Listed<Item> {
  items: Item[]
  /** The `after` of the next page, or undefined on the last page. */
  next: string | undefined
}

interface ListedWork {
  id: string
  state: string
  attempts: number
  createdAt: Date
  /** The last error. It has no stack and no time if an earlier release recorded it, or if it was a crash. */
  error: { message: string; stack: string | undefined; at: Date | undefined } | undefined
}

export interface ListedJob extends ListedWork {
  name: string
  /** For a running job, this is the end of its lease. */
  dueAt: Date | undefined
  expiresAt: Date | undefined
  input: unknown
  progress: unknown
  result: unknown
}

export interface ListedMessage extends ListedWork {
  topic: string
  key: string | undefined
  retryAt: Date | undefined
  payload: unknown
}

export type ListSubject = 'jobs' | 'messages'

const FAILED_STATES = ['failing', 'parked']
const dateOf = (ms: unknown) => (ms === null ? undefined : new Date(Number(ms)))
const textOf = (text: unknown) => (text as string | null) ?? undefined

/** Ids sort by time, so this prefix comes before every id that was made at `ms` or later. */
function idPrefixAt(ms: number): string {
  const time = Math.max(0, Math.floor(ms)).toString(16).padStart(12, '0')
  return `${time.slice(0, 8)}-${time.slice(8)}`
}

function jobIsIn(state: string, now: Sql): Sql {
  const conditions: Record<CountedState, Sql> = {
    due: sql`due_at <= ${now}`,
    delayed: sql`due_at > ${now} AND state = 'waiting'`,
    running: sql`due_at > ${now} AND state = 'running'`,
    dead: raw("state = 'dead'"),
    done: raw("state = 'done'"),
    cancelled: raw("state = 'cancelled'"),
  }
  return conditions[state as CountedState]
}

/** `next` is the relay's word for a ready message that had to wait for its key. */
const messageIsIn = (state: string) => (state === 'ready' ? raw("state IN ('ready', 'next')") : sql`state = ${state}`)

/** Selects `columns` of one page, and of one row more if there is one. Each row's `position` can be an `after`. */
function pageOf(
  { db, tables }: StoreSource,
  subject: ListSubject,
  columns: string,
  filter: Filter,
  { limit, after }: Page,
): Sql {
  const { name: database, now, isIn } = db.dialect
  const { ids, states, name, topic, key, error, since, until } = filter
  const isJobs = subject === 'jobs'
  const areAll = (some: string[]) => states?.every((state) => some.includes(state)) === true
  const areUnfinished = isJobs && areAll(['due', 'delayed', 'running'])
  const given = <Value>(value: Value | undefined, condition: (value: Value) => Sql) =>
    value === undefined ? [] : [condition(value)]
  const conditions = [
    ...given(ids, (some) => isIn(raw('id'), some)),
    ...given(states, (some) =>
      some.map((state) => (isJobs ? jobIsIn(state, now) : messageIsIn(state))).reduce((a, b) => sql`${a} OR ${b}`),
    ),
    // SQLite uses a partial index only for a statement that repeats its condition.
    ...(areUnfinished ? [raw('due_at IS NOT NULL')] : []),
    ...(areAll(FAILED_STATES) ? [HAS_FAILED] : []),
    ...given(name, (text) => sql`name = ${text}`),
    ...given(topic, (text) => sql`topic = ${text}`),
    ...given(key, (text) => sql`key = ${text}`),
    ...given(error, (text) => sql`${raw(database === 'postgres' ? 'strpos' : 'instr')}(error, ${text}) > 0`),
    ...given(since, (ms) => sql`id >= ${idPrefixAt(ms)}`),
    ...given(until, (ms) => sql`id < ${idPrefixAt(ms)}`),
    ...given(after, (position) => (isJobs ? sql`id > ${position}` : sql`seq > CAST(${position} AS bigint)`)),
  ].reduce((all, condition) => sql`${all} AND (${condition})`, raw('true'))
  const position = isJobs ? 'id' : 'seq'
  // Sorting the unfinished jobs is quicker than passing every finished one in the primary key, so the expression hides
  // that key from the planner.
  const order = areUnfinished ? "id || ''" : position
  return sql`SELECT ${raw(`${position} AS position, ${columns}`)} FROM ${isJobs ? tables.jobs : tables.outbox}
    WHERE ${conditions} ORDER BY ${raw(order)} LIMIT ${limit + 1}`
}

function listed<Item>(rows: Row[], { limit }: Page, itemOf: (row: Row) => Item): Listed<Item> {
  const next = rows.length > limit ? String(rows[limit - 1]?.position) : undefined
  return { items: rows.slice(0, limit).map(itemOf), next }
}

function workOf({ id, state, attempts, error, stack, failed_at }: Row): ListedWork {
  return {
    id: id as string,
    state: state === 'next' ? 'ready' : (state as string),
    attempts: Number(attempts),
    createdAt: new Date(createdAtOf(id as string)),
    error: error === null ? undefined : { message: error as string, stack: textOf(stack), at: dateOf(failed_at) },
  }
}

export async function listIds(
  source: StoreSource,
  subject: ListSubject,
  filter: Filter,
  page: Page,
): Promise<Listed<string>> {
  return listed(await source.db.query(pageOf(source, subject, 'id', filter, page)), page, ({ id }) => id as string)
}

export async function listJobs(source: StoreSource, filter: Filter, page: Page): Promise<Listed<ListedJob>> {
  const { db, tables } = source
  const columns = 'id, name, state, attempts, due_at, expires_at, input, cursor, result, error'
  const rows = await db.query(sql`SELECT j.*, stack, failed_at, ${db.dialect.now} AS now
    FROM (${pageOf(source, 'jobs', columns, filter, page)}) AS j
    LEFT JOIN ${tables.job_errors} e ON e.job = j.id AND e.message = j.error ORDER BY j.id`)
  return listed(rows, page, (row) => {
    const isDue = row.due_at !== null && Number(row.due_at) <= Number(row.now)
    const state = isDue ? 'due' : row.state === 'waiting' ? 'delayed' : row.state
    return {
      ...workOf({ ...row, state }),
      name: row.name as string,
      dueAt: dateOf(row.due_at),
      expiresAt: dateOf(row.expires_at),
      input: decode(row.input),
      progress: decode(row.cursor),
      result: decode(row.result),
    }
  })
}

export async function listMessages(source: StoreSource, filter: Filter, page: Page): Promise<Listed<ListedMessage>> {
  const columns = 'id, topic, key, payload, state, attempts, retry_at, error'
  const rows = await source.db.query(sql`SELECT m.*, stack, failed_at
    FROM (${pageOf(source, 'messages', columns, filter, page)}) AS m
    LEFT JOIN ${source.tables.outbox_errors} e ON e.seq = m.position ORDER BY m.position`)
  return listed(rows, page, (row) => ({
    ...workOf(row),
    topic: row.topic as string,
    key: textOf(row.key),
    // A retry by hand sets the time to 0, which means at once.
    retryAt: row.state === 'failing' && Number(row.retry_at) > 0 ? dateOf(row.retry_at) : undefined,
    payload: decode(row.payload),
  }))
}
