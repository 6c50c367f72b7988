import type { CleanupSchedule } from '../cleanup-schedule.js'
import type { Database, Row } from '../database.js'
import { Pruner } from '../pruner.js'
import { schemaOf, type Tables } from '../schema.js'
import { raw, type Sql, sql } from '../sql.js'
import { storableMessage } from '../values.js'
import { CRASHED, claimStatement, leaseEnd } from './claim-statement.js'
import { priorityOf } from './priority.js'
import { Sweeper } from './sweeper.js'

/**
 * A worker's hold on a job. Each claim raises the job's token, and every write checks the token, so a former owner
 * changes nothing.
 */
export interface JobClaim {
  readonly id: string
  readonly token: number
  /**
   * The attempts since the job's last progress. A checkpoint with a new cursor, or a new step, resets the count to 1.
   */
  attempts: number
  readonly input: unknown
  /** The job's cursor at the time of the claim, as JSON. */
  readonly cursor: string | null
  /** Whether the job's previous attempt ended in a crash. */
  readonly crashed: boolean
  /**
   * Whether a stop for a failure may be this job's fault. This is true from the start of the handler, unless the
   * handler goes on to stop at a new checkpoint.
   */
  mayHaveCausedStop: boolean
  /** When the last statement that set the lease was sent, by `performance.now()`. The lease began no sooner. */
  renewedAt: number
  /** Whether a checkpoint has locked the job's row, which keeps other workers off it as a lease does. */
  isLocked: boolean
  /** Whether the run's signal has aborted. A checkpoint that is still open then rolls back. */
  isAborted: boolean
  /** Whether the job is known to have been cancelled. */
  isCancelled: boolean
  /** The job's result as JSON, once the handler has returned. */
  result: string | null
  /** The reason why the handler's result cannot be stored, if it cannot. */
  resultError: string | null
}

/**
 * The SQL that workers run. `due_at` is the time at which a job can next be claimed, which for a running job is the end
 * of its lease.
 */
export class JobQueue<Tx> {
  readonly #db: Database<Tx>
  readonly #table: Sql
  readonly #ttlMs: number
  readonly #errors: Sql
  readonly #pruner: Pruner<Tx>
  readonly #keySweeper: Sweeper<Tx>
  readonly #errorSweeper: Sweeper<Tx>

  constructor(db: Database<Tx>, tables: Tables, ttlMs: number, pruning?: CleanupSchedule) {
    this.#db = db
    this.#table = tables.jobs
    this.#errors = tables.job_errors
    this.#ttlMs = ttlMs
    this.#pruner = new Pruner(db, tables.jobs, pruning)
    this.#keySweeper = new Sweeper(db, tables.job_keys, tables.jobs)
    this.#errorSweeper = new Sweeper(db, tables.job_errors, tables.jobs)
  }

  async claim(name: string, count: number, leaseMs: number): Promise<JobClaim[]> {
    const { dialect } = this.#db
    const statement =
      dialect.name === 'postgres'
        ? sql`SELECT * FROM ${this.#table}_claim(${schemaOf(this.#table)}, ${name}, ${count}, ${leaseMs})`
        : claimStatement(dialect, this.#table, { name, count, leaseMs })
    const sentAt = performance.now()
    const rows = await this.#db.query(statement)
    return rows.map((row) => claimOf(row, sentAt)).sort(byPriorityThenAge)
  }

  /** Extends the leases, and resolves to the claims that this worker has lost. */
  async renew(claims: JobClaim[], leaseMs: number): Promise<JobClaim[]> {
    const { isInQuery, skipLocked } = this.#db.dialect
    const sentAt = performance.now()
    // One job's locked row must not hold up the renewal of the others.
    const missed = await this.#updateOwn(
      claims,
      sql`due_at = ${leaseEnd(this.#db.dialect, leaseMs, raw('(attempts - 1)'))}`,
      (listed) => isInQuery(raw('id'), sql`SELECT id FROM ${this.#table} WHERE ${listed} ${skipLocked}`),
    )
    const isMissed = new Set(missed)
    for (const claim of claims) if (!isMissed.has(claim)) claim.renewedAt = Math.max(claim.renewedAt, sentAt)
    if (missed.length === 0) return []

    const lost = await this.findLost(missed)
    for (const claim of missed) {
      if (claim.isLocked && !lost.includes(claim)) claim.renewedAt = Math.max(claim.renewedAt, sentAt)
    }
    return lost
  }

  /** Resolves to the claims that this worker has lost, and marks each claim whose job was cancelled. */
  async findLost(claims: JobClaim[]): Promise<JobClaim[]> {
    const ids = claims.map(({ id }) => id)
    const listed = this.#db.dialect.isIn(raw('id'), ids)
    const rows = await this.#db.query(sql`SELECT id, token, state FROM ${this.#table} WHERE ${listed}`)
    const byId = new Map(rows.map((row) => [row.id, row]))
    return claims.filter((claim) => {
      const row = byId.get(claim.id)
      claim.isCancelled ||= row?.state === 'cancelled'
      return row?.state !== 'running' || Number(row.token) !== claim.token
    })
  }

  /** Marks the jobs as done, and resolves to the claims that this worker had lost. */
  async complete(claims: JobClaim[]): Promise<JobClaim[]> {
    const { now } = this.#db.dialect
    const textOfEach = (field: 'result' | 'resultError') =>
      this.#valueOfEach(claims, (claim) => claim[field]) ?? raw('NULL')
    const lost = await this.#updateOwn(
      claims,
      sql`state = 'done', due_at = NULL, error = ${textOfEach('resultError')}, result = ${textOfEach('result')},
        expires_at = ${now} + ${this.#ttlMs}`,
    )
    await this.#pruner.afterWriting(claims.length)
    await this.#keySweeper.afterWriting(claims.length)
    // The completions have committed. This query only tells a cancellation from a lost lease, so it must not fail them.
    if (lost.length > 0) await this.findLost(lost).catch(() => {})
    return lost
  }

  /** Hands the jobs back to the queue, without spending their attempts. */
  async release(claims: JobClaim[], delayMs = 0): Promise<void> {
    await this.#updateOwn(
      claims,
      sql`state = 'waiting', attempts = attempts - 1, due_at = ${this.#db.dialect.now} + ${delayMs}`,
    )
  }

  /**
   * Hands back the jobs of a process that is failing. The attempt is spent, as after a kill, but no lease has to run
   * out.
   */
  async releaseCrashed(claims: JobClaim[]): Promise<void> {
    await this.#updateOwn(
      claims,
      sql`state = 'waiting', error = ${CRASHED}, due_at = ${leaseEnd(this.#db.dialect, 0, raw('attempts'))}`,
    )
  }

  /**
   * Records a failed attempt. Without `retryIn`, the job is dead. Resolves to false if this worker had lost the job.
   */
  async fail(claim: JobClaim, error: unknown, retryIn: number | undefined): Promise<boolean> {
    const next =
      retryIn === undefined
        ? sql`state = 'dead', due_at = NULL`
        : sql`state = 'waiting', due_at = ${this.#db.dialect.now} + ${retryIn}`
    const message = storableMessage(error)
    const lost = await this.#updateOwn([claim], sql`${next}, attempts = ${claim.attempts}, error = ${message}`)
    if (lost.length > 0) return false
    const stack = error instanceof Error ? storableMessage(error.stack) : null
    const saveStack = sql`INSERT INTO ${this.#errors} (job, message, stack, failed_at)
      VALUES (${claim.id}, ${message}, ${stack}, ${this.#db.dialect.now}) ON CONFLICT (job)
      DO UPDATE SET message = excluded.message, stack = excluded.stack, failed_at = excluded.failed_at`
    // The failure and its message have committed. The stack is only a detail, so its loss must not hide the outcome.
    await this.#db.query(saveStack).catch(() => {})
    await this.#errorSweeper.afterWriting(1)
    return true
  }

  async #updateOwn(claims: JobClaim[], changes: Sql, narrow = (listed: Sql) => listed): Promise<JobClaim[]> {
    const tokens = new Map<string, number>()
    // A process can hold a stale claim on a job beside a fresh one. Only the fresh claim can match the row.
    for (const { id, token } of claims) if (token > (tokens.get(id) ?? 0)) tokens.set(id, token)
    const later = this.#valueOfEach(claims, ({ token }) => (token === 1 ? null : String(token)))
    const token = later ? sql`COALESCE(CAST(${later} AS integer), 1)` : raw('1')
    const listed = this.#db.dialect.isIn(raw('id'), [...tokens.keys()])
    const rows = await this.#db.query(
      sql`UPDATE ${this.#table} SET ${changes} WHERE ${narrow(listed)} AND state = 'running' AND token = ${token} RETURNING id`,
    )
    if (rows.length === claims.length) return []
    const updated = new Set(rows.map(({ id }) => id))
    return claims.filter(({ id, token }) => !updated.has(id) || tokens.get(id) !== token)
  }

  /**
   * Returns SQL for the value that each row has in its newest claim. If no claim has a value, as in most batches, the
   * result is undefined, which spares the database a map to plan and to search.
   */
  #valueOfEach(claims: JobClaim[], valueIn: (claim: JobClaim) => string | null): Sql | undefined {
    if (claims.every((claim) => valueIn(claim) === null)) return undefined
    const newest = new Map(claims.toSorted((a, b) => a.token - b.token).map((claim) => [claim.id, valueIn(claim)]))
    const values = [...newest].filter((entry): entry is [string, string] => entry[1] !== null)
    return this.#db.dialect.lookUp(Object.fromEntries(values), raw('id'))
  }
}

function claimOf({ id, token, attempts, input, cursor, error }: Row, sentAt: number): JobClaim {
  return {
    id: id as string,
    token: Number(token),
    attempts: Number(attempts),
    input,
    cursor: cursor as string | null,
    crashed: error === CRASHED && Number(attempts) > 1,
    mayHaveCausedStop: false,
    renewedAt: sentAt,
    isLocked: false,
    isAborted: false,
    isCancelled: false,
    result: null,
    resultError: null,
  }
}

function byPriorityThenAge(a: JobClaim, b: JobClaim): number {
  return priorityOf(b.id) - priorityOf(a.id) || (a.id < b.id ? -1 : 1)
}
