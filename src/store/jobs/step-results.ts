import { createHash } from 'node:crypto'
import { type Database, rowsOf } from '../database.js'
import type { Tables } from '../schema.js'
import { type Sql, sql } from '../sql.js'
import type { JobClaim } from './queue.js'
import { Sweeper } from './sweeper.js'

/** The steps' SQL. A step that has succeeded is one row, with its result as JSON. */
export class StepResults<Tx> {
  readonly #db: Database<Tx>
  readonly #table: Sql
  readonly #jobs: Sql
  readonly #sweeper: Sweeper<Tx>

  constructor(db: Database<Tx>, tables: Tables) {
    this.#db = db
    this.#table = tables.job_steps
    this.#jobs = tables.jobs
    this.#sweeper = new Sweeper(db, tables.job_steps, tables.jobs)
  }

  /**
   * Finds a step's stored result. The query also checks that this worker still owns the job, so that no call begins for
   * a job that was cancelled or has moved.
   */
  async find(claim: JobClaim, name: string): Promise<'lost' | 'new' | { result: string | null }> {
    const [row] = await this.#db.query(sql`SELECT step.step_name, step.result FROM ${this.#jobs}
      LEFT JOIN ${this.#table} AS step ON step.job = id AND step.step_name = ${name} WHERE ${isOurs(claim)}`)
    if (!row) return 'lost'
    return row.step_name === null ? 'new' : { result: row.result as string | null }
  }

  /**
   * Stores a step's result, which counts as progress and resets the attempts. Resolves to false, and stores nothing, if
   * this worker has lost the job.
   */
  async save(claim: JobClaim, name: string, result: string | null): Promise<boolean> {
    const progress = sql`UPDATE ${this.#jobs} SET attempts = 1 WHERE ${isOurs(claim)} RETURNING id`
    const insert = sql`INSERT INTO ${this.#table} (job, step_name, result) VALUES (${claim.id}, ${name}, ${result})`
    const isSaved = await this.#db.ownTransaction(function* () {
      if ((yield* rowsOf(progress)).length === 0) return false
      yield insert
      return true
    })
    if (isSaved) claim.attempts = 1
    await this.#sweeper.afterWriting(1)
    return isSaved
  }
}

/**
 * The key has the form of a UUID, which suits providers that limit a key's length or characters. The formula must never
 * change, or a step that resumes after a deploy would get a new key.
 */
export function stepKey(jobId: string, name: string): string {
  const hex = createHash('sha256').update(`${jobId}\0${name}`).digest('hex')
  return `${hex.slice(0, 8)}-${hex.slice(8, 12)}-4${hex.slice(12, 15)}-8${hex.slice(15, 18)}-${hex.slice(18, 30)}`
}

function isOurs({ id, token }: JobClaim): Sql {
  return sql`id = ${id} AND token = ${token} AND state = 'running'`
}
