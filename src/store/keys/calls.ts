// The store's calls for idempotency keys and the inbox. keys.ts runs their transactions, statements.ts holds their SQL,
// and http.ts maps keys and errors to HTTP.

import type { Database, InTransaction, StoreMode } from '../database.js'
import type { Tables } from '../schema.js'
import type { Stored } from '../values.js'
import { type IdempotencyKey, Keys, type MessageId } from './keys.js'

export interface KeyCalls<Tx, M extends StoreMode> {
  /**
   * Runs `work` once for this key, in the transaction that records its result. A repeated call gets the stored result,
   * with `replayed` set to true.
   */
  idempotent<Result>(
    key: IdempotencyKey,
    work: InTransaction<Tx, Result, M>,
  ): Promise<{ result: Stored<Result>; replayed: boolean }>
  /**
   * Runs `work` once for this message, in the transaction that records its id. A repeated call does nothing, and has
   * `replayed` set to true.
   */
  once<Result>(message: MessageId, work: InTransaction<Tx, Result, M>): Promise<{ replayed: boolean }>
}

export function keyCalls<Tx, M extends StoreMode>(
  db: Database<Tx>,
  tables: Tables,
  ttl: { keyTtl: number; messageTtl: number },
): KeyCalls<Tx, M> {
  const keys = new Keys(db, tables.keys, { request: ttl.keyTtl, message: ttl.messageTtl })
  return {
    idempotent: (key, work) => keys.idempotent(key, work),
    once: (message, work) => keys.once(message, work),
  }
}
