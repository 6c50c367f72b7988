import { CleanupSchedule } from './cleanup-schedule.js'
import type { Database } from './database.js'
import { raw, type Sql, sql } from './sql.js'

const MIN_PRUNE_ROWS = 500

/**
 * Deletes expired rows as new rows are written, and at a faster rate. So no backlog builds up, and users need not add a
 * component for pruning.
 */
export class Pruner<Tx> {
  readonly #db: Database<Tx>
  readonly #table: Sql
  readonly #address: Sql
  readonly #schedule: CleanupSchedule

  constructor(db: Database<Tx>, table: Sql, schedule = new CleanupSchedule()) {
    this.#schedule = schedule
    this.#db = db
    this.#table = table
    this.#address = raw(db.dialect.rowAddress)
  }

  /**
   * Counts `count` new rows, and prunes if that is due. Await the call after a commit, so that no statement runs once
   * the database has closed. It never rejects.
   */
  async afterWriting(count: number): Promise<void> {
    const writes = this.#schedule.countWrites(count)
    if (writes === undefined) return
    const { now, limit, skipLocked, isInQuery } = this.#db.dialect
    const expired = sql`SELECT ${this.#address} FROM ${this.#table} WHERE expires_at <= ${now}
      ORDER BY expires_at ${limit(Math.max(MIN_PRUNE_ROWS, writes * 2))} ${skipLocked}`
    // The caller's own work has committed, and must not be reported as failed. The next write tries again.
    await this.#db.query(sql`DELETE FROM ${this.#table} WHERE ${isInQuery(this.#address, expired)}`).catch(() => {})
  }
}
