import { CleanupSchedule } from '../cleanup-schedule.js'
import type { Database } from '../database.js'
import { raw, type Sql, sql } from '../sql.js'

const MIN_SWEEP_ROWS = 1000
const PAUSE_WHILE_EMPTY_MS = 5000

/**
 * Deletes, from a table that has a column `job`, the rows of jobs that have ended or are gone. The sweeper walks the
 * table, so that completing a job costs no extra statement, and so that it finds the jobs that version 1's code
 * finished. A dead job's rows are kept for its retry.
 */
export class Sweeper<Tx> {
  readonly #db: Database<Tx>
  readonly #table: Sql
  readonly #jobs: Sql
  readonly #schedule = new CleanupSchedule()
  #sweptUpTo = ''
  #wasEmpty = false

  constructor(db: Database<Tx>, table: Sql, jobs: Sql) {
    this.#db = db
    this.#table = table
    this.#jobs = jobs
  }

  /**
   * Counts `count` new rows, and sweeps if that is due. A sweep deletes rows faster than they are added. This never
   * rejects.
   */
  async afterWriting(count: number): Promise<void> {
    const writes = this.#schedule.countWrites(count, this.#wasEmpty ? PAUSE_WHILE_EMPTY_MS : 0)
    if (writes === undefined) return
    const rows = Math.max(MIN_SWEEP_ROWS, this.#wasEmpty ? 0 : writes * 2)
    // The caller's own work has committed, and must not be reported as failed. A later write tries again.
    await this.#sweep(rows).catch(() => {})
  }

  async #sweep(rowCount: number): Promise<void> {
    const { limit, isIn, isInQuery, rowAddress, skipLocked } = this.#db.dialect
    const next = sql`SELECT job FROM ${this.#table} WHERE job > ${this.#sweptUpTo} ORDER BY job ${limit(rowCount)}`
    const jobs = await this.#db.query(sql`
      SELECT job, (SELECT state FROM ${this.#jobs} WHERE id = job) AS state
      FROM (SELECT DISTINCT job FROM (${next}) AS batch) AS owners ORDER BY job`)
    this.#wasEmpty = jobs.length === 0 && this.#sweptUpTo === ''
    const ended = jobs.filter(({ state }) => state === null || state === 'done' || state === 'cancelled')
    if (ended.length > 0) {
      const ids = ended.map(({ job }) => job as string)
      const rows = sql`SELECT ${raw(rowAddress)} FROM ${this.#table} WHERE ${isIn(raw('job'), ids)}
        ORDER BY job ${limit(rowCount)} ${skipLocked}`
      const deleted = await this.#db.query(
        sql`DELETE FROM ${this.#table} WHERE ${isInQuery(raw(rowAddress), rows)} RETURNING 1 AS deleted`,
      )
      if (deleted.length === rowCount) return
    }
    this.#sweptUpTo = (jobs.at(-1)?.job as string | undefined) ?? ''
  }
}
