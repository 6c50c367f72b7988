import { refuseUnknownOptions } from '../../common/errors.js'
import { type Database, type Row, runAndReturn, type Steps } from '../database.js'
import type { Tables } from '../schema.js'
import { raw, type Sql, sql } from '../sql.js'
import { decode, encode, newId, requireName } from '../values.js'

export interface NewMessage {
  topic: string
  /** Messages with one key are sent in the order in which their transactions committed. */
  key?: string | undefined
  payload?: unknown
}

export interface OutboxMessage<Payload = unknown> {
  /** The id is the same at every delivery. Give it to `once` in the consumer, so that a repeat has no effect. */
  id: string
  topic: string
  key: string | undefined
  payload: Payload
}

export interface ParkedMessage extends OutboxMessage {
  error: string
}

export interface FailingMessage extends ParkedMessage {
  attempts: number
  /** The time of the last error. This field and `stack` are undefined if an earlier release recorded that error. */
  failedAt: Date | undefined
  stack: string | undefined
}

/** SQLite uses a partial index only for a statement that repeats its condition. */
export const HAS_FAILED = raw("state IN ('failing', 'parked')")

/** The SQL with which users publish, list, retry and discard messages. The relay's SQL is in `OutboxBacklog`. */
export class Outbox<Tx> {
  readonly #db: Database<Tx>
  readonly #outbox: Sql
  readonly #errors: Sql

  constructor(db: Database<Tx>, { outbox, outbox_errors }: Tables) {
    this.#db = db
    this.#outbox = outbox
    this.#errors = outbox_errors
  }

  insert(message: NewMessage): Steps<Tx, string> {
    refuseUnknownOptions('publish', message, ['topic', 'key', 'payload'])
    const { topic, key, payload } = message
    const id = newId()
    const storedKey = key === undefined ? null : requireName('key', key)
    const values = sql`${id}, ${requireName('topic', topic)}, ${storedKey}, ${encode('payload', payload)}`
    return runAndReturn(sql`INSERT INTO ${this.#outbox} (id, topic, key, payload) VALUES (${values})`, id)
  }

  async parked(count: number): Promise<ParkedMessage[]> {
    return (await this.#oldest(raw("'parked'"), count)).map(withError)
  }

  async failing(count: number): Promise<FailingMessage[]> {
    const rows = await this.#oldest(raw("'failing'"), count)
    return rows.map((row) => ({
      ...withError(row),
      attempts: Number(row.attempts),
      failedAt: row.failed_at === null ? undefined : new Date(Number(row.failed_at)),
      stack: (row.stack as string | null) ?? undefined,
    }))
  }

  /**
   * Marks a message to be retried or discarded. The relay then unblocks the message's key, which no one else can do
   * without a race.
   */
  async decide(id: string, state: 'failing' | 'discarded'): Promise<boolean> {
    const rows = await this.#db.query(sql`UPDATE ${this.#outbox} SET state = ${state}, attempts = 0, retry_at = 0
      WHERE ${HAS_FAILED} AND id = ${requireName('id', id)} RETURNING seq`)
    return rows.length > 0
  }

  #oldest(state: Sql, count: number): Promise<Row[]> {
    return this.#db.query(sql`SELECT id, topic, key, payload, attempts, error, failed_at, stack
      FROM ${this.#outbox} LEFT JOIN ${this.#errors} USING (seq)
      WHERE ${HAS_FAILED} AND state = ${state} ORDER BY seq LIMIT ${count}`)
  }
}

export function messageIn(row: Row): OutboxMessage {
  const key = (row.key as string | null) ?? undefined
  return { id: row.id as string, topic: row.topic as string, key, payload: decode(row.payload) }
}

const withError = (row: Row): ParkedMessage => ({ ...messageIn(row), error: row.error as string })
