// The store's calls for jobs. enqueue.ts adds jobs, and records.ts reads and changes them for users. worker.ts claims
// jobs through queue.ts, and gives each handler a `JobRun` (run.ts), which commits checkpoints and steps.

import { TICK_JOBS } from '../../background/stored-ticks.js'
import { requireCount } from '../../common/errors.js'
import type { Component } from '../../lifecycle/component.js'
import { CleanupSchedule } from '../cleanup-schedule.js'
import type { Database, InTransaction, StoreMode, WriteResult } from '../database.js'
import type { Tables } from '../schema.js'
import type { Stored } from '../values.js'
import { WorkNotifier } from '../work-notifier.js'
import { Checkpoints } from './checkpoints.js'
import { checkJob, checkJobs, type EnqueueOptions, Enqueuer, type NewJob } from './enqueue.js'
import { JobQueue } from './queue.js'
import { JobRecords, type JobStatus } from './records.js'
import type { StepCall } from './run.js'
import { StepResults } from './step-results.js'
import { tickJobs } from './tick-jobs.js'
import { Ticks } from './ticks.js'
import { JOB_ENDED_CHANNEL, Waiters, type WaitOptions } from './waiters.js'
import { type WorkerOptions, type WorkerParts, worker } from './worker.js'

/** One run of a job, as a worker's handler gets it. */
export interface Job<Tx, M extends StoreMode, Input = unknown, Cursor = unknown> {
  readonly id: string
  readonly input: Input
  /** The cursor of the last checkpoint, or undefined if there has been none. */
  readonly cursor: Cursor | undefined
  /** The number of this attempt, from 1. A new step, or a checkpoint with a new cursor, sets it back to 1. */
  readonly attempt: number
  /**
   * A fencing token, which rises with each worker that claims the job. An outside system can use it to refuse a former
   * owner.
   */
  readonly token: number
  /**
   * Pass this signal to outside calls. It aborts when the stop's budget is nearly spent, or when the job is cancelled,
   * times out or loses its lease.
   */
  readonly signal: AbortSignal
  /**
   * Commits `work` together with the cursor, if this worker still owns the job. During a stop, the call then throws to
   * end the run: do not catch that error. A cursor that is a string names the work, which no later run repeats. Any
   * other cursor is a position, and the handler must go on after `job.cursor`.
   */
  checkpoint<Result>(cursor: Cursor | string, work?: InTransaction<Tx, Result, M>): Promise<void>
  /**
   * Makes an outside call, and stores its result as JSON. A later run gets that result and skips the call. A crash
   * during the call repeats it, with the same `key`. During a stop `step` throws once the result is stored: do not
   * catch that error.
   */
  step<Result>(name: string, call: (given: StepCall) => Result): Promise<Stored<Awaited<Result>>>
}

export interface JobCalls<Tx, M extends StoreMode> {
  /** Adds a job, which exists only if `tx` commits. Returns the job's id. */
  enqueue(tx: Tx, name: string, input?: unknown, options?: EnqueueOptions): WriteResult<M>
  /** Adds many jobs with few statements. Returns their ids in the same order. */
  enqueueMany(tx: Tx, jobs: readonly NewJob[]): WriteResult<M, string[]>
  /**
   * Returns a component for `life.add` that runs the jobs of this name. The value that `handle` returns is the job's
   * result.
   */
  worker<Input = unknown, Cursor = number>(
    name: string,
    handle: (job: Job<Tx, M, Input, Cursor>) => unknown,
    options?: WorkerOptions,
  ): Component
  /** Resolves to the job's status, or to undefined if there is no such job. */
  job(id: string): Promise<JobStatus | undefined>
  /** Resolves to the job's status once it is done, dead or cancelled. Check `state` before you use `result`. */
  waitForJob(id: string, options?: WaitOptions): Promise<JobStatus>
  /** Resolves to false if no such job is waiting or running. A running job commits nothing from then on. */
  cancelJob(id: string): Promise<boolean>
  /** Lists the dead jobs, the oldest first. `limit` defaults to 100. */
  deadJobs(limit?: number): Promise<JobStatus[]>
  /** Runs a dead job again, from its last checkpoint. Resolves to false if no such job is dead. */
  retryJob(id: string): Promise<boolean>
  /** Deletes a dead job. Resolves to false if no such job is dead. */
  discardJob(id: string): Promise<boolean>

  /**
   * Resolves to true for the one caller that first claims the tick `due` of the schedule `name`. Unlike `cron`, this
   * call does not make sure that the tick's work is done.
   */
  claimTick(name: string, due: Date): Promise<boolean>
}

/**
 * The key under which `lameduck/testing` finds a store's internals. The key is a symbol to keep it out of the public
 * API.
 */
export const JOB_INTERNALS = Symbol.for('lameduck.jobInternals')

export function jobCalls<Tx, M extends StoreMode>(
  db: Database<Tx>,
  tables: Tables,
  { jobTtl }: { jobTtl: number },
): JobCalls<Tx, M> {
  const notifier = new WorkNotifier()
  const parts: WorkerParts<Tx> = {
    jobs: new JobQueue(db, tables, jobTtl),
    checkpoints: new Checkpoints(db, tables),
    steps: new StepResults(db, tables),
    notifier,
    runs: new Set(),
  }
  const enqueuer = new Enqueuer<Tx>(db.dialect, tables)
  const records = new JobRecords(db, tables.jobs, jobTtl)
  const waiters = new Waiters(records, notifier)
  const ticks = new Ticks(db, tables.ticks)
  return {
    // No caller has a tick's id, so a tick's job expires when it is done, and is pruned at once.
    ...{
      [TICK_JOBS]: tickJobs(ticks, enqueuer, { ...parts, jobs: new JobQueue(db, tables, 0, new CleanupSchedule(1)) }),
    },
    ...{ [JOB_INTERNALS]: { db, tables, parts } },
    enqueue: (tx, name, input, options) =>
      notifier.writeAndNotify(db, tx, enqueuer.addOne(checkJob(name, input, options)), [name]) as WriteResult<M>,
    enqueueMany(tx, jobs) {
      const checked = checkJobs(jobs)
      return notifier.writeAndNotify(
        db,
        tx,
        enqueuer.add(checked),
        new Set(checked.map(({ name }) => name)),
      ) as WriteResult<M, string[]>
    },
    worker: (name, handle, options = {}) => worker(parts, name, handle as (job: unknown) => unknown, options),
    job: (id) => records.status(id),
    waitForJob: (id, options = {}) => waiters.waitFor(id, options),
    async cancelJob(id) {
      const isCancelled = await records.cancel(id)
      for (const run of parts.runs) if (isCancelled && run.id === id) run.cancel()
      return notifier.notifyIf(isCancelled, JOB_ENDED_CHANNEL)
    },
    deadJobs: async (limit = 100) => records.dead(requireCount('limit', limit)),
    async retryJob(id) {
      const name = await records.retry(id)
      return name !== undefined && notifier.notifyIf(true, name)
    },
    discardJob: (id) => records.discard(id),
    claimTick: async (name, due) => ticks.claim(name, due.getTime()),
  }
}
