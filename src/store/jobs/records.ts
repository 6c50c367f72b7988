import type { Database, Row } from '../database.js'
import { raw, type Sql, sql } from '../sql.js'
import { decode, requireName } from '../values.js'

const UNFINISHED_STATES: readonly unknown[] = ['waiting', 'running']
/** The SQL condition for a job that has not ended. */
export const IS_UNFINISHED = raw(`state IN (${UNFINISHED_STATES.map((state) => `'${state}'`).join(', ')})`)

/** Whether a job is done, dead or cancelled. */
export const hasEnded = ({ state }: JobStatus) => !UNFINISHED_STATES.includes(state)

/** A job's current state, as `store.job`, `waitForJob` and `deadJobs` give it. */
export interface JobStatus {
  id: string
  name: string
  state: 'waiting' | 'running' | 'done' | 'dead' | 'cancelled'
  input: unknown
  /** The cursor of the job's last checkpoint. */
  progress: unknown
  result: unknown
  /** The number of attempts since the job's last progress, including one that is running. */
  attempts: number
  /**
   * Why the last attempt failed, or why a job that is done has no result. Show this text to operators, not to clients.
   */
  error: string | undefined
}

/** The SQL with which users read, retry, discard and cancel jobs. The workers' SQL is in `JobQueue`. */
export class JobRecords<Tx> {
  readonly #db: Database<Tx>
  readonly #table: Sql
  readonly #ttlMs: number

  constructor(db: Database<Tx>, table: Sql, ttlMs: number) {
    this.#db = db
    this.#table = table
    this.#ttlMs = ttlMs
  }

  async status(id: string): Promise<JobStatus | undefined> {
    if (!isJobId(id)) return undefined
    const [row] = await this.#db.query(sql`SELECT * FROM ${this.#table} WHERE id = ${id}`)
    return row && statusOf(row)
  }

  /** Resolves to the ids, among `ids`, of the jobs that are waiting or running. */
  async unfinished(ids: string[]): Promise<Set<string>> {
    const listed = this.#db.dialect.isIn(raw('id'), ids)
    const rows = await this.#db.query(sql`SELECT id FROM ${this.#table} WHERE ${listed} AND ${IS_UNFINISHED}`)
    return new Set(rows.map(({ id }) => id as string))
  }

  async dead(count: number): Promise<JobStatus[]> {
    const oldest = sql`SELECT * FROM ${this.#table} WHERE state = 'dead' ORDER BY id LIMIT ${count}`
    return (await this.#db.query(oldest)).map(statusOf)
  }

  /** Makes a dead job due again, and resolves to its name. Resolves to undefined if no such job is dead. */
  async retry(id: string): Promise<string | undefined> {
    const [row] = await this.#db.query(sql`
      UPDATE ${this.#table} SET state = 'waiting', attempts = 0, due_at = ${this.#db.dialect.now}
      WHERE id = ${requireName('id', id)} AND state = 'dead' RETURNING name`)
    return row?.name as string | undefined
  }

  async discard(id: string): Promise<boolean> {
    const rows = await this.#db.query(
      sql`DELETE FROM ${this.#table} WHERE id = ${requireName('id', id)} AND state = 'dead' RETURNING id`,
    )
    return rows.length > 0
  }

  /**
   * Every write of a worker needs the state `running`, so no write succeeds after a cancellation, even in version 1's
   * code.
   */
  async cancel(id: string): Promise<boolean> {
    if (!isJobId(id)) return false
    const cancelling = sql`UPDATE ${this.#table}
      SET state = 'cancelled', due_at = NULL, expires_at = ${this.#db.dialect.now} + ${this.#ttlMs}
      WHERE id = ${id} AND ${IS_UNFINISHED} RETURNING id`
    for (;;) {
      try {
        return (await this.#db.query(cancelling)).length > 0
      } catch (error) {
        // Under strict isolation an open checkpoint locks the row, and may outlast the wait for a lock.
        if (!this.#db.isContention(error)) throw error
      }
    }
  }
}

/** An id may come straight from a URL, so a malformed id means that there is no such job, and is not an error. */
function isJobId(id: unknown): boolean {
  return typeof id === 'string' && /^[0-9a-f-]{36}$/.test(id)
}

function statusOf(row: Row): JobStatus {
  return {
    id: row.id as string,
    name: row.name as string,
    state: row.state as JobStatus['state'],
    input: decode(row.input),
    progress: decode(row.cursor),
    result: decode(row.result),
    attempts: Number(row.attempts),
    error: (row.error as string | null) ?? undefined,
  }
}
