// The store keeps idempotency keys (keys/), the outbox (outbox/) and jobs (jobs/) in the user's own database, and reports
// on them (status/). Each part is written once, against `Database` and `SqlDialect`, which postgres/ and sqlite/
// implement. This file checks the options and assembles the parts.

import { formatDuration, parseDuration } from '../common/duration.js'
import { invalidOption, refuseUnknownOptions } from '../common/errors.js'
import type { StoreMode } from './database.js'
import { type Database, resultOf } from './database.js'
import { jobCalls } from './jobs/calls.js'
import { keyCalls } from './keys/calls.js'
import { outboxCalls } from './outbox/calls.js'
import { DEFAULT_PREFIX, ensureSchema, requirePrefix, type SchemaSettings } from './schema.js'
import { statusCalls } from './status/calls.js'
import type { Store, StoreOptions } from './types.js'

const DAY_MS = 86_400_000
const OPTIONS = ['prefix', 'migrate', 'keyTtl', 'messageTtl', 'jobTtl', 'lockTimeout']

export function settingsOf(owner: string, options: StoreOptions, extraOptions: string[] = []) {
  refuseUnknownOptions(owner, options, [...OPTIONS, ...extraOptions])
  const settings = {
    prefix: requirePrefix(options.prefix ?? DEFAULT_PREFIX),
    migrate: options.migrate ?? true,
    keyTtl: wholeMilliseconds(options.keyTtl ?? DAY_MS, 'keyTtl'),
    messageTtl: wholeMilliseconds(options.messageTtl ?? 15 * DAY_MS, 'messageTtl'),
    jobTtl: wholeMilliseconds(options.jobTtl ?? 7 * DAY_MS, 'jobTtl'),
    lockTimeout: wholeMilliseconds(options.lockTimeout ?? 5000, 'lockTimeout'),
  }
  if (settings.messageTtl < 14 * DAY_MS) {
    throw invalidOption(
      `messageTtl is ${formatDuration(settings.messageTtl)}. Give at least 14d: a broker may redeliver that late.`,
    )
  }
  return settings
}

export function wholeMilliseconds(value: number | string, name: string): number {
  const ms = Math.round(parseDuration(value, name))
  if (ms < 1) throw invalidOption(`${name} is 0. Give 1ms or more.`)
  return ms
}

/** The store's only start-up path. The store keeps nothing in memory that a stop would have to save. */
export async function openStore<Tx, M extends StoreMode>(
  db: Database<Tx>,
  settings: ReturnType<typeof settingsOf> & SchemaSettings,
): Promise<Store<Tx, M>> {
  const tables = await ensureSchema(db, settings)
  return {
    ...keyCalls<Tx, M>(db, tables, settings),
    ...outboxCalls<Tx, M>(db, tables),
    ...jobCalls<Tx, M>(db, tables, settings),
    ...statusCalls(db, tables),
    transaction: (work) => db.transaction(() => resultOf(work)),
  }
}
