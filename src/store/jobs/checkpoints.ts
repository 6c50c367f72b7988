import { type Database, type Row, rowsOf, type Steps } from '../database.js'
import type { Tables } from '../schema.js'
import { raw, type Sql, sql } from '../sql.js'
import { decode, fingerprintOf } from '../values.js'
import type { JobClaim } from './queue.js'
import { Sweeper } from './sweeper.js'

/** What the runs of a job have done under one cursor. Runs are named by their tokens. */
export interface SavedCursor {
  /** The number of checkpoints under this cursor that had a callback. */
  readonly writes: number
  readonly writtenBy: number
  readonly skippedBy: number | undefined
}

const MAX_LOCK_TRIES = 5

/** The checkpoints' SQL. Each cursor that a job has saved is one row, which is found by its primary key. */
export class Checkpoints<Tx> {
  readonly #db: Database<Tx>
  readonly #table: Sql
  readonly #jobs: Sql
  readonly #sweeper: Sweeper<Tx>
  /** Whether transactions run above READ COMMITTED. The value is undefined until a checkpoint has asked. */
  #isStrict: boolean | undefined

  constructor(db: Database<Tx>, tables: Tables) {
    this.#db = db
    this.#table = tables.checkpoints
    this.#jobs = tables.jobs
    this.#sweeper = new Sweeper(db, tables.checkpoints, tables.jobs)
  }

  /**
   * Finds what earlier runs saved under a cursor. Earlier runs cannot commit after a claim, so no transaction is
   * needed.
   */
  async find({ id }: JobClaim, cursor: string | null): Promise<SavedCursor | undefined> {
    const [row] = await this.#db.query(
      sql`SELECT writes, written_by, skipped_by FROM ${this.#table} WHERE job = ${id} AND digest = ${digestOf(cursor)}`,
    )
    return row && savedCursorOf(row)
  }

  async hasEarlierWrites({ id, token }: JobClaim): Promise<boolean> {
    const earlier = sql`SELECT job FROM ${this.#table} WHERE job = ${id} AND writes > 0 AND written_by < ${token} LIMIT 1`
    return (await this.#db.query(earlier)).length > 0
  }

  /** Records a cursor that version 1's code saved in the job's row alone. */
  async adopt({ id }: JobClaim, cursor: string): Promise<void> {
    await this.#db.query(sql`INSERT INTO ${this.#table} (job, digest, writes, written_by)
      VALUES (${id}, ${digestOf(cursor)}, 1, 0) ON CONFLICT DO NOTHING`)
  }

  async markSkipped({ id, token }: JobClaim, cursor: string | null): Promise<void> {
    await this.#db.query(sql`UPDATE ${this.#table} SET skipped_by = ${token}
      WHERE job = ${id} AND digest = ${digestOf(cursor)} AND COALESCE(skipped_by, 0) < ${token}`)
  }

  /**
   * Commits `work` with the cursor, and resolves to whether the cursor is new. If this worker no longer owns the job,
   * the transaction rolls back, and the error from `lost` is thrown.
   */
  async save(
    claim: JobClaim,
    cursor: string | null,
    leaseMs: number,
    work: ((tx: Tx) => unknown) | undefined,
    lost: () => Error,
  ): Promise<boolean> {
    const self = this
    const renewal = sql`due_at = ${this.#db.dialect.now} + ${leaseMs}`
    let hasBegun = false
    let renewedAt = claim.renewedAt
    function* steps(): Steps<Tx, boolean> {
      // At a strict isolation level, a renewal during `work` would fail the update below. The lock keeps renewals and
      // claims off the row. At READ COMMITTED the row stays unlocked, so that a worker which stalls in `work` loses the
      // job.
      if (yield* self.#runsStrictly()) {
        if (!(yield* self.#updateOwn(claim, renewal))) throw lost()
        claim.isLocked = true
      }
      hasBegun = true
      if (work) yield work
      if (claim.isAborted) throw lost()
      const isNew = yield* self.#record(claim, cursor, work !== undefined)
      const attempts = raw(isNew ? '1' : 'job.attempts')
      renewedAt = performance.now()
      if (!(yield* self.#updateOwn(claim, sql`cursor = ${cursor}, attempts = ${attempts}, ${renewal}`))) throw lost()
      return isNew
    }

    for (let tries = 1; ; tries++) {
      try {
        const isNew = await this.#db.transaction(steps)
        claim.renewedAt = Math.max(claim.renewedAt, renewedAt)
        if (isNew) claim.attempts = 1
        claim.isLocked = false
        await this.#sweeper.afterWriting(1)
        return isNew
      } catch (error) {
        if (!this.#db.isContention(error)) throw error
        // The database's default isolation level may have changed, so the next checkpoint asks again.
        this.#isStrict = undefined
        // A renewal can commit between the snapshot and the lock. The user's callback has not run by then, so a retry
        // is safe.
        if (hasBegun || tries === MAX_LOCK_TRIES) throw error
      } finally {
        claim.isLocked = false
      }
    }
  }

  /** SHOW takes no snapshot, so the user's callback may still set its own level. */
  *#runsStrictly(): Steps<Tx, boolean> {
    if (this.#db.dialect.name === 'sqlite') return false
    if (this.#isStrict === undefined) {
      const [row] = yield* rowsOf(raw('SHOW transaction_isolation'))
      this.#isStrict = ['repeatable read', 'serializable'].includes(row?.transaction_isolation as string)
    }
    return this.#isStrict
  }

  /** Records the cursor, and returns whether it is new. */
  *#record({ id, token }: JobClaim, cursor: string | null, hasWork: boolean): Steps<Tx, boolean> {
    const insert = sql`INSERT INTO ${this.#table} AS saved (job, digest, writes, written_by)
      VALUES (${id}, ${digestOf(cursor)}, ${hasWork ? 1 : 0}, ${token}) ON CONFLICT (job, digest)`
    if ((yield* rowsOf(sql`${insert} DO NOTHING RETURNING job`)).length > 0) return true
    if (hasWork) yield sql`${insert} DO UPDATE SET writes = saved.writes + 1, written_by = excluded.written_by`
    return false
  }

  /**
   * Updates the job's row, and returns whether this worker still owns the job. If not, the caller must roll back. The
   * statement is an upsert because, under SERIALIZABLE, an UPDATE's index search would make the checkpoints of
   * different jobs fail each other.
   */
  *#updateOwn({ id, token }: JobClaim, changes: Sql): Steps<Tx, boolean> {
    const [row] = yield* rowsOf(sql`INSERT INTO ${this.#jobs} AS job (id, name) VALUES (${id}, '')
      ON CONFLICT (id) DO UPDATE SET ${changes} WHERE job.token = ${token} AND job.state = 'running' RETURNING token`)
    return Number(row?.token) === token
  }
}

/**
 * Cursors are stored as hashes, since an index cannot hold a megabyte. The order of an object's keys does not count.
 */
function digestOf(cursor: string | null): string {
  return fingerprintOf(decode(cursor))
}

function savedCursorOf(row: Row): SavedCursor {
  return {
    writes: Number(row.writes),
    writtenBy: Number(row.written_by),
    skippedBy: row.skipped_by === null ? undefined : Number(row.skipped_by),
  }
}
