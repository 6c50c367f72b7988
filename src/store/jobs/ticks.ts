import { type Database, rowsOf, type Steps } from '../database.js'
import { type Sql, sql } from '../sql.js'
import { requireName } from '../values.js'

const MAX_CLOCK_SKEW_MS = 600_000

/** The ticks' SQL. The table holds the latest claim of each name, which version 1's code respects too. */
export class Ticks<Tx> {
  readonly #db: Database<Tx>
  readonly #table: Sql

  constructor(db: Database<Tx>, table: Sql) {
    this.#db = db
    this.#table = table
  }

  /** Records a name that is new as claimed up to `time`, so that only later ticks count as missed. */
  async register(name: string, time: number): Promise<void> {
    await this.#db.query(sql`INSERT INTO ${this.#table} (name, due_at) VALUES (${requireName('name', name)}, ${time})
      ON CONFLICT DO NOTHING`)
  }

  /**
   * Resolves to whether this caller is the first to claim the tick. Only then do the steps `alongside` run, in the same
   * transaction.
   */
  claim(name: string, scheduledAt: number, alongside?: Steps<Tx, unknown>): Promise<boolean> {
    const { now } = this.#db.dialect
    // A tick that a wrong clock claimed far ahead must not block every replica until that time comes.
    const correctsClock = sql`old.due_at - ${now} > ${MAX_CLOCK_SKEW_MS}
      AND abs(excluded.due_at - ${now}) <= ${MAX_CLOCK_SKEW_MS}`
    const claiming = sql`INSERT INTO ${this.#table} AS old (name, due_at)
      VALUES (${requireName('name', name)}, ${scheduledAt})
      ON CONFLICT (name) DO UPDATE SET due_at = excluded.due_at
      WHERE old.due_at < excluded.due_at OR (${correctsClock})
      RETURNING name`
    return this.#db.ownTransaction(function* () {
      const isFirst = (yield* rowsOf(claiming)).length > 0
      if (isFirst && alongside) yield* alongside
      return isFirst
    })
  }
}
