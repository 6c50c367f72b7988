// The types that both `lameduck/postgres` and `lameduck/sqlite` export. Everything that this file exports is public.

import type { Duration } from '../common/duration.js'
import type { InTransaction, StoreMode } from './database.js'
import type { JobCalls } from './jobs/calls.js'
import type { KeyCalls } from './keys/calls.js'
import type { OutboxCalls } from './outbox/calls.js'
import type { StatusCalls } from './status/calls.js'

export type { Job } from './jobs/calls.js'
export type { EnqueueOptions, NewJob } from './jobs/enqueue.js'
export type { JobStatus } from './jobs/records.js'
export type { StepCall } from './jobs/run.js'
export type { WaitOptions } from './jobs/waiters.js'
export type { WorkerOptions } from './jobs/worker.js'
export type { IdempotencyKey, MessageId } from './keys/keys.js'
export type { FailingMessage, NewMessage, OutboxMessage, ParkedMessage } from './outbox/outbox.js'
export type { RelayOptions } from './outbox/relay.js'
export type { BlockedKey, JobCounts, OutboxStatus, StoreStatus } from './status/status.js'
export type { Stored } from './values.js'

export interface StoreOptions {
  /** The prefix of the tables' names. Default: `lameduck_`. */
  prefix?: string
  /** If false, opening the store never changes the schema, and fails if the schema is out of date. Default: true. */
  migrate?: boolean
  /** How long an idempotency key is kept. Default: 24 hours. */
  keyTtl?: Duration
  /** How long `once` remembers a message: at least 14 days, SQS's longest retention. Default: 15 days. */
  messageTtl?: Duration
  /** How long a job's status is kept once the job is done or cancelled. Default: 7 days. */
  jobTtl?: Duration
  /** How long one of the store's transactions waits for a lock. Default: 5 s. */
  lockTimeout?: Duration
}

/**
 * Idempotency keys, an outbox and jobs, which commit together with your own writes. `Tx` is your driver's transaction.
 */
export interface Store<Tx, M extends StoreMode>
  extends KeyCalls<Tx, M>,
    OutboxCalls<Tx, M>,
    JobCalls<Tx, M>,
    StatusCalls {
  /** Runs `work` in a transaction, and resolves to its result after the commit. A throw rolls back. */
  transaction<Result>(work: InTransaction<Tx, Result, M>): Promise<Result>
}
