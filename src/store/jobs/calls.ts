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

export interface Job<Tx, M extends StoreMode, Input = unknown, Cursor = unknown> {
  readonly id: string
  readonly input: Input
  /** The cursor of the last checkpoint, or undefined if there has been none. */
  readonly cursor: Cursor | undefined
  /** Counts from 1, and starts again at a new step, or a checkpoint with a new cursor. */
  readonly attempt: number
  /** Rises with each new owner. An outside system can use it to refuse a former one. */
  readonly token: number
  /** For outside calls. Aborts when the budget is nearly spent, or the job is cancelled, times out or loses its lease. */
  readonly signal: AbortSignal
  /**
   * Commits `work` together with the cursor, if this worker still owns the job. During a stop it then throws, to end
   * the run: let that error pass. A string names the work, which no later run repeats. Any other cursor is a position,
   * and the handler must go on after `job.cursor`.
   */
  checkpoint<Result>(cursor: Cursor | string, work?: InTransaction<Tx, Result, M>): Promise<void>
  /**
   * Makes an outside call, and stores its result as JSON. A later run gets that result and skips the call. A crash during
   * the call repeats it, with the same `key`. During a stop it throws once the result is stored: let that error pass.
   */
  step<Result>(name: string, call: (given: StepCall) => Result): Promise<Stored<Awaited<Result>>>
}

export interface JobCalls<Tx, M extends StoreMode> {
  /** Adds a job, if `tx` commits. Gives its id. */
  enqueue(tx: Tx, name: string, input?: unknown, options?: EnqueueOptions): WriteResult<M>
  /** Adds many jobs with few statements. Gives their ids in the same order. */
  enqueueMany(tx: Tx, jobs: readonly NewJob[]): WriteResult<M, string[]>
  /** Runs the jobs of this name. What `handle` returns is the job's result. */
  worker<Input = unknown, Cursor = number>(
    name: string,
    handle: (job: Job<Tx, M, Input, Cursor>) => unknown,
    options?: WorkerOptions,
  ): Component
  job(id: string): Promise<JobStatus | undefined>
  /** Resolves to the job's status once it is done, dead or cancelled. Check `state` before you use `result`. */
  waitForJob(id: string, options?: WaitOptions): Promise<JobStatus>
  /** Resolves to false if no such job is waiting or running. A running job commits nothing from then on. */
  cancelJob(id: string): Promise<boolean>
  /** The oldest first. `limit` defaults to 100. */
  deadJobs(limit?: number): Promise<JobStatus[]>
  /** These resolve to false if no such job is dead. A retried job goes on from its checkpoint. */
  retryJob(id: string): Promise<boolean>
  discardJob(id: string): Promise<boolean>

  /** True for the one caller that claims this tick first. Unlike `cron`, it does not see that the tick is run. */
  claimTick(name: string, due: Date): Promise<boolean>
}

/** The store's member that `lameduck/testing` uses. It is a symbol because it is not for users. */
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
    // Nobody has a tick's id, so its job is not kept once it is done.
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
