import { type Database, type Row, rowsOf } from '../database.js'
import type { Tables } from '../schema.js'
import { raw, type Sql, sql } from '../sql.js'
import { storableMessage } from '../values.js'
import { messageIn, type OutboxMessage } from './outbox.js'

/**
 * An outbox row, as the relay has read it. A row is `ready` until it is sent and deleted. When a key cannot keep up,
 * its rows move into a queue of their own, called a line, so that polls for ready rows skip them. The first row of a
 * line is `next`, `failing`, `parked` or, if the user says so, `discarded`. The other rows are `held`. A key's line
 * always precedes its ready rows. Version 1's code reads these states correctly: it sends any row whose `retry_at` has
 * come, and then makes the rest of that line ready.
 */
export interface BacklogEntry {
  readonly seq: number
  readonly id: string
  readonly topic: string
  readonly key: string | undefined
  /** The state changes if the row joins a line while it is being sent. */
  state: 'ready' | 'next' | 'held' | 'failing' | 'parked' | 'discarded'
  /** Whether the row is ready, but must wait because its key has a line. */
  readonly blocked: boolean
  readonly attempts: number
  readonly bytes: number
  message(): OutboxMessage
}

export interface FailedSend {
  entry: BacklogEntry
  cause: unknown
  /** The pause before the next try, in milliseconds. If it is undefined, the message is parked. */
  retryIn: number | undefined
}

/** What became of the entries since the last record. An entry that is in no list stays as it was. */
export interface SendOutcomes {
  done: BacklogEntry[]
  failed: FailedSend[]
  /** These entries join their keys' lines. */
  held: BacklogEntry[]
}

export interface BacklogQuery {
  /** The limit on ready rows, and also the limit on rows from lines. */
  readonly count: number
  /** The limit on failing rows for each topic. */
  readonly retries: number
  /** The `seq` of each row that the relay already has. */
  readonly taken: readonly number[]
  /** The read skips the lines of `clogged` topics, and the failing rows of `resting` topics. */
  readonly clogged: readonly string[]
  readonly resting: readonly string[]
  readonly onlyReady: boolean
}

const COLUMNS = raw('m.seq, m.id, m.topic, m.key, m.payload, m.state, m.attempts')
/** These two SQL fragments repeat an index's expression exactly, so that only that index fits, whatever the statistics say. */
const IN_LINE = raw("NULLIF(state, 'ready') IS NOT NULL")
const DUE_AT = raw('retry_at + 0')
const MAX_SWEEP_KEYS = 500
const MAX_SWEEP_ERRORS = 500

/**
 * The relay's SQL. One relay at a time leads, which keeps each key in order with no lock on any row. Rows are found by
 * state, never by a cursor, so a row that commits late is not missed. No statement reads or writes a whole line.
 */
export class OutboxBacklog<Tx> {
  readonly #db: Database<Tx>
  readonly #outbox: Sql
  readonly #errors: Sql
  readonly #relay: Sql

  constructor(db: Database<Tx>, { outbox, outbox_errors, relay }: Tables) {
    this.#db = db
    this.#outbox = outbox
    this.#errors = outbox_errors
    this.#relay = relay
  }

  /** Begins `term`, if the lead is free or is this relay's already. A term's name starts with its relay's id. */
  takeLead(relayId: string, term: string, lease: number): Promise<boolean> {
    return this.#lease(term, lease, sql`owner LIKE ${`${relayId}%`} OR until < ${this.#db.dialect.now}`)
  }

  renewLead(term: string, lease: number): Promise<boolean> {
    return this.#lease(term, lease, sql`owner = ${term}`)
  }

  async resign(term: string): Promise<void> {
    await this.#db.query(sql`UPDATE ${this.#relay} SET until = 0 WHERE owner = ${term}`)
  }

  /** Reads the oldest ready rows, and each topic's rows that are due. Each key's rows are in order. */
  async next({ count, retries, taken, clogged, resting, onlyReady }: BacklogQuery): Promise<BacklogEntry[]> {
    const { limit, listOf } = this.#db.dialect
    const isNew = sql`seq NOT IN (SELECT CAST(value AS bigint) FROM ${listOf(taken)})`
    const anyLine = sql`(SELECT 1 FROM ${this.#outbox} WHERE ${IN_LINE} ORDER BY key, seq LIMIT 1) = 1`
    const due = () => sql`
      UNION ALL ${this.#due('next', isNew, clogged, count, count)}
      UNION ALL ${this.#due('failing', isNew, [...clogged, ...resting], retries, count)}
      UNION ALL ${this.#due('discarded', isNew, [], count, count)}`
    // A plain LIMIT around each `limit()`, which the planner cannot see, keeps the estimate low. Otherwise PostgreSQL
    // would compile a costly plan at every poll.
    const rows = await this.#db.query(sql`
      SELECT * FROM (
        SELECT ${COLUMNS}, CASE WHEN ${anyLine} THEN ${this.#startOfLine(raw('m.key'), 1)} END AS behind
        FROM (SELECT * FROM ${this.#outbox} WHERE state = 'ready' AND ${isNew} ORDER BY seq ${limit(count)}) AS m
        ORDER BY seq LIMIT ${count}
      ) AS fresh ${onlyReady ? raw('') : due()}`)
    const entries = rows.map(entryOf).sort(bySeq)
    const firsts = entries.filter(({ state, key }) => state === 'next' && key !== undefined)
    const depth = Math.floor(count / firsts.length)
    return firsts.length > 0 && depth > 1 ? [...entries, ...(await this.#heldBehind(firsts, depth))] : entries
  }

  /**
   * Records the outcomes, and resolves to true. If `term` is over, it records nothing and resolves to false, and the
   * next leader repeats the sends.
   */
  record(term: string, { done, failed, held }: SendOutcomes): Promise<boolean> {
    const { now } = this.#db.dialect
    const [outbox, errors, among] = [this.#outbox, this.#errors, this.#among.bind(this)]
    const hadFailed = done.filter(({ state, attempts }) => attempts > 0 || state === 'failing' || state === 'discarded')
    const inLine = [...held, ...done.filter(({ state }) => state !== 'ready')]
    const moved = new Set(inLine.flatMap(({ key }) => key ?? []))
    const failures = failed.length > 0 ? this.#failureStatements(failed) : []
    const [leads, moveUp] = [this.#lockLead(term), this.#moveUp.bind(this)]
    return this.#db.ownTransaction(function* () {
      if ((yield* rowsOf(leads)).length === 0) return false
      if (done.length > 0) yield sql`DELETE FROM ${outbox} WHERE ${among(done)}`
      if (hadFailed.length > 0) yield sql`DELETE FROM ${errors} WHERE ${among(hadFailed)}`
      yield* failures
      if (held.length > 0) {
        // A row with no key is a line of its own. The test of the state is written so that no index fits it, and the
        // primary key is used.
        yield sql`UPDATE ${outbox} SET state = CASE WHEN key IS NULL THEN 'next' ELSE 'held' END,
          retry_at = CASE WHEN key IS NULL THEN ${now} END WHERE ${among(held)} AND NULLIF(state, 'ready') IS NULL`
      }
      if (moved.size > 0) yield moveUp([...moved])
      return true
    })
  }

  /**
   * Restarts lines whose first row was deleted by hand, in one batch of keys past `after`. Resolves to the `after` of
   * the next sweep.
   */
  async sweepLines(term: string, after: string): Promise<string> {
    const outbox = this.#outbox
    const keyPast = (key: Sql) =>
      sql`(SELECT key FROM ${outbox} WHERE ${IN_LINE} AND key > ${key} ORDER BY key, seq LIMIT 1)`
    const lines = await this.#db.query(sql`SELECT * FROM (
      WITH RECURSIVE line (key, place) AS (
        SELECT ${keyPast(sql`${after}`)}, 1
        UNION ALL SELECT ${keyPast(raw('line.key'))}, place + 1 FROM line WHERE key IS NOT NULL AND place < ${MAX_SWEEP_KEYS}
      )
      SELECT key, place, ${this.#startOfLine(raw('line.key'), 1, 'state')} AS state FROM line
    ) AS lines ORDER BY place`)
    const stranded = lines.filter(({ state }) => state === 'held').map(({ key }) => key as string)
    if (stranded.length > 0) {
      const [leads, moveUp] = [this.#lockLead(term), this.#moveUp(stranded)]
      await this.#db.ownTransaction(function* () {
        if ((yield* rowsOf(leads)).length > 0) yield moveUp
      })
    }
    return (lines.at(-1)?.key as string | null) ?? ''
  }

  /**
   * Deletes the errors of messages that version 1's code sent or a user deleted, in one batch past `after`. The relay
   * need not lead, since a `seq` is never used again. Resolves to the `after` of the next sweep.
   */
  async sweepErrors(after: number): Promise<number> {
    const { isIn, limit } = this.#db.dialect
    const rows = await this.#db.query(sql`SELECT seq, (SELECT 1 FROM ${this.#outbox} m WHERE m.seq = e.seq) AS kept
      FROM (SELECT seq FROM ${this.#errors} WHERE seq > ${after} ORDER BY seq ${limit(MAX_SWEEP_ERRORS)}) AS e
      ORDER BY seq LIMIT ${MAX_SWEEP_ERRORS}`)
    const orphans = rows.filter(({ kept }) => kept === null).map(({ seq }) => Number(seq))
    if (orphans.length > 0) await this.#db.query(sql`DELETE FROM ${this.#errors} WHERE ${isIn(raw('seq'), orphans)}`)
    return rows.length < MAX_SWEEP_ERRORS ? 0 : Number(rows.at(-1)?.seq)
  }

  #failureStatements(failed: FailedSend[]): Sql[] {
    const { now, lookUp } = this.#db.dialect
    const each = (textOf: (failure: FailedSend) => string | undefined) => {
      const texts = failed.map((failure) => [failure.entry.seq, textOf(failure)])
      return lookUp(Object.fromEntries(texts), raw('CAST(seq AS text)'))
    }
    const pause = sql`CAST(${each(({ retryIn }) => retryIn?.toString())} AS bigint)`
    const stack = each(({ cause }) => (cause instanceof Error ? storableMessage(cause.stack) : undefined))
    const among = this.#among(failed.map(({ entry }) => entry))
    return [
      // A message may have been discarded while it was being sent.
      sql`UPDATE ${this.#outbox} SET state = CASE WHEN ${pause} IS NULL THEN 'parked' ELSE 'failing' END,
        retry_at = ${now} + ${pause}, attempts = attempts + 1, error = ${each(({ cause }) => storableMessage(cause))}
        WHERE ${among} AND state <> 'discarded'`,
      sql`INSERT INTO ${this.#errors} (seq, failed_at, stack) SELECT seq, ${now}, ${stack} FROM ${this.#outbox}
        WHERE ${among} ON CONFLICT (seq) DO UPDATE SET failed_at = excluded.failed_at, stack = excluded.stack`,
    ]
  }

  #among(entries: BacklogEntry[]): Sql {
    const seqs = entries.map(({ seq }) => seq)
    return this.#db.dialect.isIn(raw('seq'), seqs)
  }

  /**
   * Selects the due rows in a state. The query steps from topic to topic in the index, so that a topic with many rows
   * hides no other topic's.
   */
  #due(state: BacklogEntry['state'], isNew: Sql, skipped: readonly string[], each: number, count: number): Sql {
    const { now, limit, listOf } = this.#db.dialect
    const outbox = this.#outbox
    // With the state hidden from the planner, no other index on states fits.
    const inState = sql`FROM ${outbox} WHERE ${DUE_AT} IS NOT NULL AND state = (SELECT CAST(${state} AS text))`
    const topicPast = (topic: string) =>
      sql`(SELECT topic ${inState} AND topic > ${raw(topic)} ORDER BY topic, ${DUE_AT} LIMIT 1)`
    const ofTopic = sql`(SELECT seq ${inState} AND topic = t.topic AND ${DUE_AT} <= ${now}
      AND ${isNew} ORDER BY ${DUE_AT} ${limit(each)})`
    const topics = sql`(
      WITH RECURSIVE found (topic) AS (
        SELECT ${topicPast("''")} UNION ALL SELECT ${topicPast('found.topic')} FROM found WHERE topic IS NOT NULL
      )
      SELECT topic FROM found WHERE topic IS NOT NULL AND topic NOT IN (SELECT value FROM ${listOf(skipped)})
    ) AS t`
    return sql`SELECT ${COLUMNS}, NULL FROM ${outbox} m WHERE ${this.#rowsForEach(topics, ofTopic, count)}`
  }

  async #heldBehind(firsts: BacklogEntry[], depth: number): Promise<BacklogEntry[]> {
    const keys = this.#db.dialect.listOf(firsts.map(({ key }) => key as string))
    const wanted = this.#rowsForEach(keys, this.#startOfLine(raw('list.value'), depth), firsts.length * depth)
    const rows = await this.#db.query(sql`SELECT ${COLUMNS} FROM ${this.#outbox} m WHERE ${wanted}`)
    const open = new Map(firsts.map(({ key, seq }) => [key, seq]))
    return rows
      .map(entryOf)
      .sort(bySeq)
      .filter(({ key, seq, state }) => {
        // Version 1 may have left a failing row in the middle of a line, and no later row may overtake it.
        if (state !== 'held' && seq !== open.get(key)) open.delete(key)
        return state === 'held' && open.has(key)
      })
  }

  /** A condition that is true for the rows whose `seq` the subquery `each` gives for some row of `source`. */
  #rowsForEach(source: Sql, each: Sql, count: number): Sql {
    const { name, isInQuery } = this.#db.dialect
    const joined =
      name === 'postgres'
        ? sql`${source} CROSS JOIN LATERAL ${each} AS picked`
        : sql`${source} CROSS JOIN ${this.#outbox} picked ON picked.seq IN ${each}`
    return isInQuery(raw('seq'), sql`SELECT picked.seq FROM ${joined} LIMIT ${count}`)
  }

  /**
   * Selects the first rows of a key's line. With a range in place of `=`, only the index on lines gives the order.
   * Otherwise the planner would scan the table for a key that fills most of it.
   */
  #startOfLine(key: Sql, count: number, column: 'seq' | 'state' = 'seq'): Sql {
    return sql`(SELECT ${raw(column)} FROM ${this.#outbox} WHERE ${IN_LINE} AND key >= ${key} AND key <= ${key}
      ORDER BY key, seq ${count === 1 ? raw('LIMIT 1') : this.#db.dialect.limit(count)})`
  }

  /** Makes the first row of each key's line due, if that row is `held`. */
  #moveUp(keys: string[]): Sql {
    const { now, isInQuery, listOf } = this.#db.dialect
    const firsts = sql`SELECT ${this.#startOfLine(raw('list.value'), 1)} FROM ${listOf(keys)}`
    return sql`UPDATE ${this.#outbox} SET state = 'next', retry_at = ${now}
      WHERE ${isInQuery(raw('seq'), firsts)} AND NULLIF(state, 'held') IS NULL`
  }

  /** Returns a row if `term` still leads, and then locks the relay's row until the commit. */
  #lockLead(term: string): Sql {
    return sql`UPDATE ${this.#relay} SET until = until WHERE owner = ${term} RETURNING id`
  }

  async #lease(term: string, lease: number, condition: Sql): Promise<boolean> {
    const rows = await this.#db.query(sql`
      UPDATE ${this.#relay} SET owner = ${term}, until = ${this.#db.dialect.now} + ${lease}
      WHERE ${condition} RETURNING id`)
    return rows.length > 0
  }
}

const bySeq = (a: BacklogEntry, b: BacklogEntry) => a.seq - b.seq

function entryOf(row: Row): BacklogEntry {
  return {
    seq: Number(row.seq),
    id: row.id as string,
    topic: row.topic as string,
    key: (row.key as string | null) ?? undefined,
    state: row.state as BacklogEntry['state'],
    blocked: (row.behind ?? null) !== null,
    attempts: Number(row.attempts),
    bytes: (row.payload as string | null)?.length ?? 0,
    message: () => messageIn(row),
  }
}
