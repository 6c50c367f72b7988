import { inspect } from 'node:util'
import { type Duration, parseDuration } from '../../common/duration.js'
import { invalidOption, refuseUnknownOptions } from '../../common/errors.js'
import { rowsOf, type SqlDialect, type Steps } from '../database.js'
import type { Tables } from '../schema.js'
import { raw, type Sql, sql } from '../sql.js'
import { encode, requireName } from '../values.js'
import { MAX_PRIORITY, newJobId } from './priority.js'
import { IS_UNFINISHED } from './records.js'

export interface EnqueueOptions {
  /** The job starts no sooner than this long from now, on the database's clock. */
  delay?: Duration | undefined
  /** The job starts no sooner than this time. Give either `runAt` or `delay`. */
  runAt?: Date | undefined
  /** Among due jobs of one name, a higher priority runs first. A whole number within ±32,767. Default: 0. */
  priority?: number | undefined
  /**
   * A key that prevents duplicates. While a job with the same name and key is waiting or running, `enqueue` adds
   * nothing, and returns that job's id.
   */
  unique?: string | undefined
}

export interface NewJob extends EnqueueOptions {
  name: string
  input?: unknown
}

/** A job that has passed every check. */
export interface CheckedJob {
  readonly id: string
  readonly name: string
  readonly input: string | null
  readonly runAtMs: number | null
  readonly delayMs: number
  readonly unique: string | undefined
}

const OPTIONS = ['delay', 'runAt', 'priority', 'unique']
/** A limit of a thousand years keeps a due time inside its priority's range of sort keys. */
const MAX_DELAY_MS = 1000 * 365 * 86_400_000
const MAX_STATEMENT_JOBS = 5000
const MAX_STATEMENT_CHARS = 4_000_000

export function checkJob(name: string, input: unknown, options: EnqueueOptions = {}): CheckedJob {
  if (typeof options !== 'object' || options === null || options instanceof Date) {
    throw invalidOption(`The options of enqueue are ${inspect(options)}. Give an object, such as { delay: '1h' }.`)
  }
  refuseUnknownOptions('enqueue', options, OPTIONS)
  const { delay, runAt, priority = 0, unique } = options
  if (delay !== undefined && runAt !== undefined) throw invalidOption('Give a job either delay or runAt, not both.')
  if (runAt !== undefined && !(runAt instanceof Date && Number.isFinite(runAt.getTime()))) {
    throw invalidOption(`runAt is ${inspect(runAt)}. Give a valid Date.`)
  }
  if (!Number.isInteger(priority) || Math.abs(priority) > MAX_PRIORITY) {
    throw invalidOption(
      `priority is ${inspect(priority)}. Give a whole number from -${MAX_PRIORITY} to ${MAX_PRIORITY}.`,
    )
  }
  const delayMs = delay === undefined ? 0 : Math.ceil(parseDuration(delay, 'delay'))
  const runAtMs = runAt ? Math.max(runAt.getTime(), 0) : null
  if (Math.max(delayMs, runAtMs ?? 0) > MAX_DELAY_MS)
    throw invalidOption('delay or runAt is centuries away. Check its unit.')
  return {
    id: newJobId(priority),
    name: requireName('job name', name),
    input: encode('input', input),
    runAtMs,
    delayMs,
    unique: unique === undefined ? undefined : requireName('unique key', unique),
  }
}

export function checkJobs(jobs: readonly NewJob[]): CheckedJob[] {
  if (!Array.isArray(jobs) || !jobs.every((job) => typeof job === 'object' && job !== null)) {
    throw invalidOption("Call it as enqueueMany(tx, [{ name: 'mail', input }, …]).")
  }
  return Array.from(jobs, ({ name, input, ...options }) => checkJob(name, input, options))
}

/** The SQL that adds jobs. */
export class Enqueuer<Tx> {
  readonly #dialect: SqlDialect
  readonly #jobs: Sql
  readonly #keys: Sql

  constructor(dialect: SqlDialect, tables: Tables) {
    this.#dialect = dialect
    this.#jobs = tables.jobs
    this.#keys = tables.job_keys
  }

  *addOne(job: CheckedJob): Steps<Tx, string> {
    const [id] = yield* this.add([job])
    return id as string
  }

  /** Returns the ids in the order of the jobs. A duplicate gets the id of the job that holds its unique key. */
  *add(jobs: readonly CheckedJob[]): Steps<Tx, string[]> {
    const holders = new Map<string, string>()
    for (const job of jobs) if (job.unique !== undefined && !holders.has(keyOf(job))) holders.set(keyOf(job), job.id)
    const distinct = jobs.filter((job) => job.unique === undefined || holders.get(keyOf(job)) === job.id)
    // A job is inserted before its key, so that another enqueue in this transaction never finds a key without its job.
    for (const batch of batchesOf(distinct)) yield this.#insert(batch)

    // Keys are locked in one order, so that two batches cannot deadlock.
    const keyed = distinct.filter(({ unique }) => unique !== undefined).sort((a, b) => (keyOf(a) < keyOf(b) ? -1 : 1))
    for (const batch of batchesOf(keyed)) {
      const taken = new Set((yield* rowsOf(this.#takeKeys(batch))).map(({ job }) => job))
      const duplicates = batch.filter(({ id }) => !taken.has(id))
      if (duplicates.length === 0) continue
      for (const { name, unique_key: unique, job } of yield* rowsOf(this.#readKeys(duplicates))) {
        holders.set(keyOf({ name, unique }), job as string)
      }
      const ids = duplicates.map(({ id }) => id)
      yield sql`DELETE FROM ${this.#jobs} WHERE ${this.#dialect.isIn(raw('id'), ids)}`
    }
    return jobs.map((job) => (job.unique === undefined ? job.id : (holders.get(keyOf(job)) as string)))
  }

  #insert(jobs: readonly CheckedJob[]): Sql {
    const { now, listOf, itemOfValue: item } = this.#dialect
    const into = sql`INSERT INTO ${this.#jobs} (id, name, input, due_at)`
    if (jobs.length === 1) {
      const [{ id, name, input, runAtMs, delayMs }] = jobs as [CheckedJob]
      return sql`${into} VALUES (${id}, ${name}, ${input}, ${runAtMs ?? sql`${now} + ${delayMs}`})`
    }
    const rows = jobs.map(({ id, name, input, runAtMs, delayMs }) =>
      JSON.stringify([id, name, input, runAtMs, delayMs]),
    )
    const dueAt = sql`COALESCE(CAST(${item(3)} AS bigint), ${now} + CAST(${item(4)} AS bigint))`
    return sql`${into} SELECT ${item(0)}, ${item(1)}, ${item(2)}, ${dueAt} FROM ${listOf(rows)}`
  }

  /**
   * Locks every unique key, and returns the jobs that got their keys. The statement may wait for another transaction's
   * key, and then cannot see that transaction's job. So a key is taken over only if the key's row is visible, and its
   * job has ended or is gone.
   */
  #takeKeys(jobs: readonly CheckedJob[]): Sql {
    const { listOf, itemOfValue: item } = this.#dialect
    const rows = jobs.map(({ name, unique, id }) => JSON.stringify([name, unique, id]))
    const isFree = sql`EXISTS (SELECT 1 FROM ${this.#keys} AS seen WHERE seen.job = held.job)
      AND NOT EXISTS (SELECT 1 FROM ${this.#jobs} WHERE id = held.job AND ${IS_UNFINISHED})`
    // Without a WHERE, SQLite would take ON CONFLICT for the start of a join.
    return sql`INSERT INTO ${this.#keys} AS held (name, unique_key, job)
      SELECT ${item(0)}, ${item(1)}, ${item(2)} FROM ${listOf(rows)} WHERE true
      ON CONFLICT (name, unique_key) DO UPDATE SET job = excluded.job WHERE ${isFree}
      RETURNING job`
  }

  #readKeys(jobs: readonly CheckedJob[]): Sql {
    const { listOf, itemOfValue: item } = this.#dialect
    const rows = jobs.map(({ name, unique }) => JSON.stringify([name, unique]))
    const holder = sql`SELECT job FROM ${this.#keys} WHERE name = ${item(0)} AND unique_key = ${item(1)}`
    return sql`SELECT ${item(0)} AS name, ${item(1)} AS unique_key, (${holder}) AS job FROM ${listOf(rows)}`
  }
}

/** Joins a name and a unique key with a NUL, which neither can contain. */
function keyOf({ name, unique }: { name: unknown; unique: unknown }): string {
  return `${name}\0${unique}`
}

function* batchesOf(jobs: readonly CheckedJob[]): Iterable<CheckedJob[]> {
  let batch: CheckedJob[] = []
  let chars = 0
  for (const job of jobs) {
    batch.push(job)
    chars += job.input?.length ?? 0
    if (batch.length < MAX_STATEMENT_JOBS && chars < MAX_STATEMENT_CHARS) continue
    yield batch
    batch = []
    chars = 0
  }
  if (batch.length > 0) yield batch
}
