import { formatDuration } from '../common/duration.js'
import { messageOf } from '../common/errors.js'
import { within } from '../common/wait.js'
import type { Database } from '../store/database.js'
import { hasEnded, type JobStatus } from '../store/jobs/records.js'
import type { WorkerParts } from '../store/jobs/worker.js'
import type { Tables } from '../store/schema.js'
import { sql } from '../store/sql.js'
import type { Store } from '../store/types.js'
import { newId, type Stored } from '../store/values.js'
import type { TrialPlan } from './plan.js'
import { SimulatedReplica } from './replica.js'

/** One job that was run until it was done. */
export interface Trial<Input = unknown, Result = unknown> {
  /** The interruption in words, such as `a crash just after step "charge" (point 1 of 2)`. */
  readonly interruption: string
  /** The job's id. The job is deleted after `check`. */
  readonly id: string
  readonly input: Input
  readonly result: Stored<Awaited<Result>>
  /** How many times the handler was called. */
  readonly runs: number
}

/** What all trials of one handler share. */
export interface TrialSubject {
  readonly store: Store<unknown, 'async'>
  readonly db: Database<unknown>
  readonly tables: Tables
  readonly parts: WorkerParts<unknown>
  readonly timeoutMs: number
  readonly handle: (job: unknown) => unknown
  readonly setUp: () => unknown
  readonly check: (trial: Trial) => unknown
}

/** A job needs one run for each point of interruption at most, and a few for transient errors. */
const RUNS_PER_POINT = 2
const SPARE_RUNS = 20
/** A handler that has hung may never end, and the failure must still be reported. */
const UNWIND_AFTER_FAILURE_MS = 250

export async function runTrial(subject: TrialSubject, plan: TrialPlan): Promise<Trial> {
  const { store } = subject
  const input = await subject.setUp()
  // No other job has this name, so no other worker takes this job, and the trial's worker takes no other job.
  const name = `lameduck-testing:${newId()}`
  const id = await store.transaction((tx) => store.enqueue(tx, name, input))
  const replicas: SimulatedReplica[] = []
  let unwindMs = UNWIND_AFTER_FAILURE_MS
  try {
    const { result } = await runUntilDone(subject, plan, { id, name }, replicas)
    if (plan.wasMissed) throw plan.failure(`the job was done after ${plan.points}`)
    const trial = { interruption: plan.description, id, input, result, runs: replicas.length }
    await checkOutcome(subject, plan, trial)
    unwindMs = subject.timeoutMs
    return trial
  } finally {
    // A crashed handler's `catch` and `finally` run after this trial's check, and before the next trial's set-up.
    await within(unwindMs, Promise.all(replicas.map((replica) => replica.unwind())))
    await deleteJob(subject, id)
  }
}

async function runUntilDone(
  { store, db, tables, parts, handle, timeoutMs }: TrialSubject,
  plan: TrialPlan,
  { id, name }: Pick<JobStatus, 'id' | 'name'>,
  replicas: SimulatedReplica[],
): Promise<JobStatus> {
  for (;;) {
    const replica = new SimulatedReplica(parts, plan)
    replicas.push(replica)
    if (!(await replica.run(name, handle, timeoutMs))) {
      throw plan.failure(`run ${replicas.length} did not end within the timeout of ${formatDuration(timeoutMs)}`)
    }
    const job = await store.job(id)
    if (job?.state === 'done' && job.error === undefined) return job
    const lastError = job?.error === undefined ? '' : ` Its last error: ${job.error}`
    if (!job || hasEnded(job)) {
      const state = job?.state === 'done' ? 'done, with no result' : (job?.state ?? 'gone')
      throw plan.failure(`it is ${state}.${lastError}`, replica.error)
    }
    if (replicas.length >= plan.expectedPoints * RUNS_PER_POINT + SPARE_RUNS) {
      const advice = 'Look for a cursor or a name that is new in every run.'
      throw plan.failure(`it is not done after ${replicas.length} runs. ${advice}${lastError}`, replica.error)
    }
    // This ends the lease of a run that has crashed.
    await db.query(sql`UPDATE ${tables.jobs} SET due_at = ${db.dialect.now} WHERE id = ${id} AND state = 'running'`)
  }
}

async function checkOutcome({ check }: TrialSubject, plan: TrialPlan, trial: Trial): Promise<void> {
  let verdict: unknown
  try {
    verdict = await check(trial)
  } catch (error) {
    throw plan.failure(`check threw: ${messageOf(error)}`, error)
  }
  if (verdict === false) throw plan.failure('check returned false')
}

async function deleteJob({ db, tables }: TrialSubject, id: string): Promise<void> {
  await db.ownTransaction(function* () {
    for (const table of [tables.checkpoints, tables.job_steps, tables.job_errors]) {
      yield sql`DELETE FROM ${table} WHERE job = ${id}`
    }
    yield sql`DELETE FROM ${tables.jobs} WHERE id = ${id}`
  })
}
