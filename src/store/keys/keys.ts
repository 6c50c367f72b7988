import { LameduckError, refuseUnknownOptions } from '../../common/errors.js'
import {
  type Database,
  type PipelinedEnding,
  type PipelinedTransactions,
  type Row,
  rowsOf,
  type Steps,
} from '../database.js'
import { Pruner } from '../pruner.js'
import type { Sql } from '../sql.js'
import { decode, encode, fingerprintOf, requireName } from '../values.js'
import { type KeyClaim, KeyStatements } from './statements.js'

export interface IdempotencyKey {
  /** The owner of the key, such as an account's id, so that one caller cannot replay another's result. */
  scope: string
  key: string
  /** The content of the request, as JSON data or the raw body. Using the same key with another request is an error. */
  request?: unknown
}

export interface MessageId {
  /** The name of the consumer. Each consumer handles a message once. */
  consumer: string
  id: string
}

interface KeyOutcome {
  /** The result as it is stored. */
  text: unknown
  replayed: boolean
}

/** How far one transaction has come, which decides what its failure means. */
interface KeyAttempt {
  stage: 'claiming' | 'claimed' | 'working unclaimed' | 'claiming late'
}

/**
 * A duplicate needs two tries to claim a key. Only conflicts with the user's other transactions can make it need more.
 */
const MAX_CLAIM_TRIES = 3

function keyInUse({ kind }: KeyClaim, cause?: unknown): LameduckError {
  return new LameduckError('LAMEDUCK_KEY_IN_USE', `A ${kind} with this key is still being handled. Try again.`, {
    cause,
  })
}

function replay({ fingerprint }: KeyClaim, stored: Row): KeyOutcome {
  if (stored.fingerprint === fingerprint) return { text: stored.result, replayed: true }
  throw new LameduckError('LAMEDUCK_KEY_REUSED', 'This idempotency key was used for another request. Use a new key.')
}

const storedForm = ({ kind }: KeyClaim, result: unknown) => (kind === 'request' ? encode('result', result) : null)

/**
 * Idempotency keys and the inbox. A key's row commits with the user's writes, so it needs no lease.
 *
 * The row is claimed either before the callback, or with its result after it, which saves two round trips. Duplicates wait
 * for a lock on the key's name. The primary key alone decides who commits, so a writer that takes no such lock, as
 * release 0.1.0 does not, can waste a callback's work but never double it.
 */
export class Keys<Tx> {
  readonly #db: Database<Tx>
  readonly #statements: KeyStatements
  readonly #ttl: Record<KeyClaim['kind'], number>
  readonly #pruner: Pruner<Tx>
  /** Whether every role may call the functions in the store's schema. The first pipelined transaction looks this up. */
  #isSchemaPublic: boolean | undefined

  constructor(db: Database<Tx>, table: Sql, ttl: Record<KeyClaim['kind'], number>) {
    this.#db = db
    this.#statements = new KeyStatements(db.dialect, table)
    this.#ttl = ttl
    this.#pruner = new Pruner(db, table)
  }

  async idempotent<Result>(given: IdempotencyKey, work: (tx: Tx) => unknown) {
    // A misnamed request would let any other request replay this result.
    refuseUnknownOptions('idempotent', given, ['scope', 'key', 'request'])
    const { scope, key, request } = given
    const names = { scope: requireName('scope', scope), key: requireName('key', key) }
    const claim = { kind: 'request', ...names, fingerprint: fingerprintOf(request), ttl: this.#ttl.request } as const
    const { text, replayed } = await this.#runOrReplay(claim, work)
    // The result is decoded on the first call too, so that a replay cannot differ from the first call.
    return { result: decode<Result>(text), replayed }
  }

  async once({ consumer, id }: MessageId, work: (tx: Tx) => unknown) {
    const names = { scope: requireName('consumer', consumer), key: requireName('id', id) }
    const claim = { kind: 'message', ...names, fingerprint: '', ttl: this.#ttl.message } as const
    const { replayed } = await this.#runOrReplay(claim, work)
    return { replayed }
  }

  async #runOrReplay(claim: KeyClaim, work: (tx: Tx) => unknown): Promise<KeyOutcome> {
    const lock = { name: this.#statements.lockName(claim), busy: () => keyInUse(claim) }
    const outcome = await this.#db.runExclusively(lock, () => this.#transact(claim, work))
    await this.#pruner.afterWriting(1)
    return outcome
  }

  async #transact(claim: KeyClaim, work: (tx: Tx) => unknown): Promise<KeyOutcome> {
    const db = this.#db
    for (let tries = 1; ; tries++) {
      const attempt: KeyAttempt = { stage: 'claiming' }
      try {
        if (tries === 1 && db.pipelined) return await this.#transactPipelined(db.pipelined, claim, work, attempt)
        return await db.transaction(() => this.#claimFirst(claim, work, attempt))
      } catch (error) {
        if (attempt.stage === 'claimed') throw error
        if (attempt.stage === 'working unclaimed') return this.#replayOrThrow(claim, error)
        if (attempt.stage === 'claiming late') {
          // Another writer has the row. The next transaction waits for that writer while holding none of the user's
          // rows.
          if (db.isContention(error)) continue
          throw error
        }
        if (!db.isContention(error)) throw error
        // Under strict isolation, a duplicate that has waited can see the first call's result only in a new
        // transaction.
        if (!db.isStale(error) || tries === MAX_CLAIM_TRIES) throw keyInUse(claim, error)
      }
    }
  }

  *#claimFirst(claim: KeyClaim, work: (tx: Tx) => unknown, attempt: KeyAttempt): Steps<Tx, KeyOutcome> {
    const isNew = (yield* rowsOf(this.#statements.claim(claim))).length > 0
    attempt.stage = 'claimed'
    if (!isNew) return replay(claim, (yield* rowsOf(this.#statements.read(claim)))[0] as Row)
    const text = storedForm(claim, yield work)
    if (text !== null) yield this.#statements.save(claim, text)
    return { text, replayed: false }
  }

  async #transactPipelined(
    pipelined: PipelinedTransactions<Tx>,
    claim: KeyClaim,
    work: (tx: Tx) => unknown,
    attempt: KeyAttempt,
  ): Promise<KeyOutcome> {
    if (this.#isSchemaPublic === undefined) {
      const [row] = await this.#db.query(this.#statements.findSchemaAccess())
      this.#isSchemaPublic = row?.is_public === 'true'
    }
    const first = this.#statements.lockAndFind(claim, pipelined)
    return pipelined.run(first, ([row]) => this.#afterFinding(row?.found, claim, work, attempt))
  }

  *#afterFinding(
    found: unknown,
    claim: KeyClaim,
    work: (tx: Tx) => unknown,
    attempt: KeyAttempt,
  ): Steps<Tx, PipelinedEnding<KeyOutcome>> {
    if (found !== null) {
      const [fingerprint, result] = decode<string[]>(found)
      // An expired row is locked before the callback, so that pruning cannot get in the way after it.
      if (fingerprint === undefined) return { result: yield* this.#claimFirst(claim, work, attempt) }
      return { result: replay(claim, { fingerprint, result }) }
    }
    attempt.stage = 'working unclaimed'
    const text = storedForm(claim, yield work)
    attempt.stage = 'claiming late'
    const last = this.#statements.claimLate(claim, text, this.#db.pipelined?.role() ?? 'none')
    // The callback may have set a role that cannot call the function, unless the store's schema is open to every role.
    return { result: { text, replayed: false }, last, takesRole: this.#isSchemaPublic === true }
  }

  /**
   * Replays a stored result if there is one, since the callback may have failed only because it met the writes of a
   * duplicate that took no lock.
   */
  async #replayOrThrow(claim: KeyClaim, error: unknown): Promise<KeyOutcome> {
    const [stored] = await this.#db.query(this.#statements.find(claim)).catch(() => [])
    if (!stored || stored.fingerprint === null) throw error
    return replay(claim, stored)
  }
}
