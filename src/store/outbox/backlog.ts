import { type Database, type Row, rowsOf } from '../database.js'
import type { Tables } from '../schema.js'
import { raw, type Sql, sql } from '../sql.js'
import { storableMessage } from '../values.js'
import { messageIn, type OutboxMessage } from './outbox.js'

/**
 * A row is `ready` until it is sent and deleted. When a key cannot keep up, its rows step out of the others' way, into
 * a line. The first of a line is `next`, `failing`, `parked` or, at the user's word, `discarded`, and the rest are
 * `held`. A key's line always precedes its ready rows. Version 1 reads all of this correctly: it sends any row whose
 * `retry_at` has come, and then makes the rest of that line ready.
 */
export interface BacklogEntry {
  readonly seq: number
  readonly id: string
  readonly topic: string
  readonly key: string | undefined
  /** It changes if the row joins a line while it is being sent. */
  state: 'ready' | 'next' | 'held' | 'failing' | 'parked' | 'discarded'
  /** It is ready, but its key has a line. */
  readonly blocked: boolean
  readonly attempts: number
  readonly bytes: number
  message(): OutboxMessage
}

export interface FailedSend {
  entry: BacklogEntry
  cause: unknown
  /** Undefined parks it. */
  retryIn: number | undefined
}

/** An entry that is in no list stays as it was. */
export interface SendOutcomes {
  done: BacklogEntry[]
  failed: FailedSend[]
  /** These join their keys' lines. */
  held: BacklogEntry[]
}

export interface BacklogQuery {
  /** The most ready rows, and the most rows from lines. */
  readonly count: number
  /** The most failing rows of one topic. */
  readonly retries: number
  /** Rows that the relay has already. */
  readonly taken: readonly number[]
  /** Topics whose lines are left alone, and topics whose failing rows are. */
  readonly clogged: readonly string[]
  readonly resting: readonly string[]
  readonly onlyReady: boolean
}

const COLUMNS = raw('m.seq, m.id, m.topic, m.key, m.payload, m.state, m.attempts')
/** Each is an index's condition, to the letter. Only that index fits it, whatever the statistics say. */
const IN_LINE = raw("NULLIF(state, 'ready') IS NOT NULL")
const DUE_AT = raw('retry_at + 0')
const MAX_SWEEP_KEYS = 500
const MAX_SWEEP_ERRORS = 500

/**
 * The relay's SQL. One relay at a time leads, which keeps each key in order with no lock on any row. Rows are found by
 * state, never by a cursor, so one that commits late is not missed. No statement reads or writes a whole line.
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

  /** The oldest ready rows, and each topic's rows that are due. Each key's rows are in order. */
  async next({ count, retries, taken, clogged, resting, onlyReady }: BacklogQuery): Promise<BacklogEntry[]> {
    const { limit, listOf } = this.#db.dialect
    const isNew = sql`seq NOT IN (SELECT CAST(value AS bigint) FROM ${listOf(taken)})`
    const anyLine = sql`(SELECT 1 FROM ${this.#outbox} WHERE ${IN_LINE} ORDER BY key, seq LIMIT 1) = 1`
    const due = () => sql`
      UNION ALL ${this.#due('next', isNew, clogged, count, count)}
      UNION ALL ${this.#due('failing', isNew, [...clogged, ...resting], retries, count)}
      UNION ALL ${this.#due('discarded', isNew, [], count, count)}`
    // A plain LIMIT around each hidden one keeps the estimate low. PostgreSQL would compile a costly plan at every poll.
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

  /** Records outcomes, unless their term is over, in which case the next leader repeats them. Resolves to whether it did. */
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
        // A row with no key is a line of its own. The test of the state is one that no index fits.
        yield sql`UPDATE ${outbox} SET state = CASE WHEN key IS NULL THEN 'next' ELSE 'held' END,
          retry_at = CASE WHEN key IS NULL THEN ${now} END WHERE ${among(held)} AND NULLIF(state, 'ready') IS NULL`
      }
      if (moved.size > 0) yield moveUp([...moved])
      return true
    })
  }

  /** Restarts lines whose first row was deleted by hand, among some keys past `after`. Resolves to where to go on. */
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
   * Deletes the errors of messages that version 1 sent or a user deleted, among some past `after`. It needs no lead,
   * since a `seq` is never used again. Resolves to where to go on.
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

  /** Steps from topic to topic in the index, so that one topic's crowd hides no other's rows. */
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
        // Version 1 may have left a failing row in the middle of a line, and nothing may pass it.
        if (state !== 'held' && seq !== open.get(key)) open.delete(key)
        return state === 'held' && open.has(key)
      })
  }

  /** True of the rows whose `seq` the subquery `each` gives for some row of `source`. */
  #rowsForEach(source: Sql, each: Sql, count: number): Sql {
    const { name, isInQuery } = this.#db.dialect
    const joined =
      name === 'postgres'
        ? sql`${source} CROSS JOIN LATERAL ${each} AS picked`
        : sql`${source} CROSS JOIN ${this.#outbox} picked ON picked.seq IN ${each}`
    return isInQuery(raw('seq'), sql`SELECT picked.seq FROM ${joined} LIMIT ${count}`)
  }

  /** With a range in place of `=`, only the index on lines has the order. A key that fills the table invites a scan. */
  #startOfLine(key: Sql, count: number, column: 'seq' | 'state' = 'seq'): Sql {
    return sql`(SELECT ${raw(column)} FROM ${this.#outbox} WHERE ${IN_LINE} AND key >= ${key} AND key <= ${key}
      ORDER BY key, seq ${count === 1 ? raw('LIMIT 1') : this.#db.dialect.limit(count)})`
  }

  /** Makes the first of each key's line due, if it is only held. */
  #moveUp(keys: string[]): Sql {
    const { now, isInQuery, listOf } = this.#db.dialect
    const firsts = sql`SELECT ${this.#startOfLine(raw('list.value'), 1)} FROM ${listOf(keys)}`
    return sql`UPDATE ${this.#outbox} SET state = 'next', retry_at = ${now}
      WHERE ${isInQuery(raw('seq'), firsts)} AND NULLIF(state, 'held') IS NULL`
  }

  /** Gives a row if `term` still leads, and then locks the lead until the commit. */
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
