// The store's view for operators. figures.ts counts rows, status.ts shapes the counts, gauges.ts turns them into
// metrics, and lists.ts pages through jobs and messages for `lameduck store`.

import type { Database } from '../database.js'
import type { Tables } from '../schema.js'
import { readFigures } from './figures.js'
import { type StoreStatus, storeStatusOf } from './status.js'

/**
 * Under this key a store keeps its `StoreSource`, from which `lameduck store` reads its lists. The key is not public.
 */
export const SOURCE = Symbol('lameduck.source')

export interface StoreSource {
  readonly db: Pick<Database<unknown>, 'dialect' | 'query'>
  readonly tables: Tables
}

export interface StatusCalls {
  /** Counts the jobs of each name, and the outbox. A count that would take long stops at a cap, and is named in `capped`. */
  status(): Promise<StoreStatus>
}

export function statusCalls<Tx>(db: Database<Tx>, tables: Tables): StatusCalls {
  return {
    ...{ [SOURCE]: { db, tables } satisfies StoreSource },
    status: async () => storeStatusOf(await readFigures(db, tables)),
  }
}
