import type { Component } from '../lifecycle/component.js'
import type { Duration } from '../lifecycle/duration.js'
import type { JobStatus } from './jobs.js'
import type { IdempotencyKey, MessageId } from './keys.js'
import type { NewMessage, ParkedMessage } from './outbox.js'
import type { RelayOptions } from './relay.js'
import type { Send } from './relay-pass.js'
import type { Stored } from './values.js'
import type { WorkerOptions } from './worker.js'

export interface StoreOptions {
  /** Of the tables' names. Default: `lameduck_`. */
  prefix?: string
  /** False never changes the schema, and fails if it is out of date. Default: true. */
  migrate?: boolean
  /** How long an idempotency key is kept. Default: 24 hours. */
  keyTtl?: Duration
  /** How long `once` remembers a message: at least 14 days, SQS's longest retention. Default: 15 days. */
  messageTtl?: Duration
  /** How long a job's status is kept once it is done. Default: 7 days. */
  jobTtl?: Duration
  /** How long one of the store's transactions waits for a lock. Default: 5 s. */
  lockTimeout?: Duration
}

/** `sync` for SQLite, whose callbacks and `tx` methods are synchronous. */
export type Mode = 'sync' | 'async'

/** On SQLite an `await` would let other requests' writes join the transaction, so a promise is refused. */
type InTransaction<Tx, Result, M extends Mode> = M extends 'sync'
  ? (tx: Tx) => Result & (Result extends PromiseLike<unknown> ? 'SQLite callbacks must be synchronous' : unknown)
  : (tx: Tx) => Result | PromiseLike<Result>

type Written<M extends Mode> = M extends 'sync' ? string : Promise<string>

export interface Job<Tx, M extends Mode, Input = unknown, Cursor = unknown> {
  readonly id: string
  readonly input: Input
  /** Of the last checkpoint, or undefined if there has been none. */
  readonly cursor: Cursor | undefined
  /** Counts from 1, and starts again at a checkpoint. */
  readonly attempt: number
  /** Rises with each new owner. An outside system can use it to refuse a former one. */
  readonly token: number
  /** For outside calls. Aborts when the budget is nearly spent, or the job has moved to another worker. */
  readonly signal: AbortSignal
  /**
   * Commits `work` together with the cursor, if this worker still owns the job. During a stop it then throws, to end
   * the run: let that error pass.
   */
  checkpoint<Result>(cursor: Cursor, work?: InTransaction<Tx, Result, M>): Promise<void>
}

export interface Store<Tx, M extends Mode> {
  /** Runs `work` once for this key, in the transaction that records its result. A repeat gets that result again. */
  idempotent<Result>(
    key: IdempotencyKey,
    work: InTransaction<Tx, Result, M>,
  ): Promise<{ result: Stored<Result>; replayed: boolean }>
  /** Runs `work` once for this message, in the transaction that records its id. */
  once<Result>(message: MessageId, work: InTransaction<Tx, Result, M>): Promise<{ replayed: boolean }>
  /** Resolves after the commit. A throw rolls back. */
  transaction<Result>(work: InTransaction<Tx, Result, M>): Promise<Result>

  /** Adds a message to the outbox, if `tx` commits. Gives its id. */
  publish(tx: Tx, message: NewMessage): Written<M>
  /** Sends the outbox's messages: at least once, and in order for each key. `send` resolves once the broker has one. */
  relay<Payload = unknown>(send: Send<Payload>, options?: RelayOptions): Component
  /** The oldest first. `limit` defaults to 100. */
  parkedMessages(limit?: number): Promise<ParkedMessage[]>
  /** These resolve to false if no such message is parked. */
  retryMessage(id: string): Promise<boolean>
  discardMessage(id: string): Promise<boolean>

  /** Adds a job, if `tx` commits. Gives its id. */
  enqueue(tx: Tx, name: string, input?: unknown): Written<M>
  /** Runs the jobs of this name. What `handle` returns is the job's result. */
  worker<Input = unknown, Cursor = number>(
    name: string,
    handle: (job: Job<Tx, M, Input, Cursor>) => unknown,
    options?: WorkerOptions,
  ): Component
  job(id: string): Promise<JobStatus | undefined>
  /** The oldest first. `limit` defaults to 100. */
  deadJobs(limit?: number): Promise<JobStatus[]>
  /** These resolve to false if no such job is dead. A retried job goes on from its checkpoint. */
  retryJob(id: string): Promise<boolean>
  discardJob(id: string): Promise<boolean>

  /** True for the one caller that claims this tick first. `cron` calls it when it is given the store. */
  claimTick(name: string, due: Date): Promise<boolean>
}
