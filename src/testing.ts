// The entry `lameduck/testing`. testing/plan.ts chooses where each trial is interrupted, trial.ts runs one job to its
// end, and replica.ts simulates the processes that crash or stop on the way.

import { inspect } from 'node:util'
import { type Duration, parseDuration } from './common/duration.js'
import { invalidOption, LameduckError, refuseUnknownOptions, requireFunctions } from './common/errors.js'
import type { StoreMode } from './store/database.js'
import { JOB_INTERNALS, type Job } from './store/jobs/calls.js'
import type { Store } from './store/types.js'
import { fingerprintOf } from './store/values.js'
import { NOT_PROVED, plansFor, TrialPlan } from './testing/plan.js'
import { runTrial, type Trial, type TrialSubject } from './testing/trial.js'

export type { Trial }

export interface ResumeOptions<Input, Result> {
  /** Runs before each trial. Reset whatever the job changes, and return the job's input. */
  setUp?(): Input | PromiseLike<Input>
  /** Runs after each trial, once the job is done. Throw, or return false, if an effect is missing or repeated. */
  check(trial: Trial<Input, Result>): unknown
  /**
   * Whether each trial must give the uninterrupted trial's result. Give false if the result holds ids or times.
   * Default: true.
   */
  sameResult?: boolean
  /** How long one run of the handler may take. Default: 3 s, so that a hang is named before a test runner gives up. */
  timeout?: Duration
}

const OPTIONS = ['setUp', 'check', 'sameResult', 'timeout']

/**
 * Runs a job once without interruption, and then once for each crash and stop at each of its checkpoints and steps.
 * Rejects at the first trial that goes wrong, and names it. Resolves to all the trials otherwise.
 *
 * @example
 * await assertResumes(store, runExport, {
 *   setUp: () => emptyTables().then(() => ({ pages: 3 })),
 *   check: async () => assert.equal(await countRows(), 30),
 * })
 */
export async function assertResumes<Tx, M extends StoreMode, Input = unknown, Cursor = number, Result = unknown>(
  store: Store<Tx, M>,
  handle: (job: Job<Tx, M, Input, Cursor>) => Result,
  options: ResumeOptions<Input, Result>,
): Promise<Trial<Input, Result>[]> {
  const internals = Object(store)[JOB_INTERNALS]
  if (!internals) throw invalidOption('assertResumes takes a store, as from await sqliteStore() or postgresStore().')
  refuseUnknownOptions('assertResumes', options ?? {}, OPTIONS)
  const { setUp = () => undefined, check, sameResult = true, timeout = 3000 } = options ?? {}
  requireFunctions('assertResumes', { handle, setUp, check })
  if (typeof sameResult !== 'boolean') throw invalidOption(`sameResult is ${inspect(sameResult)}. Give true or false.`)
  const timeoutMs = parseDuration(timeout, 'timeout')
  const subject: TrialSubject = { ...internals, store, handle, setUp, check, timeoutMs }

  const plain = new TrialPlan('none')
  const first = await runTrial(subject, plain)
  if (plain.points === 0) {
    const message = 'The handler committed no checkpoint and no step, so there is nothing to resume from.'
    throw new LameduckError(NOT_PROVED, `${message} Add one, or have setUp return an input that reaches one.`)
  }
  const trials = [first]
  for (const plan of plansFor(plain.points)) {
    const trial = await runTrial(subject, plan)
    if (sameResult && !haveSameResult(first, trial)) throw await explainDifference(subject, plan, first, trial)
    trials.push(trial)
  }
  return trials as Trial<Input, Result>[]
}

function haveSameResult(a: Trial, b: Trial): boolean {
  return fingerprintOf(a.result) === fingerprintOf(b.result)
}

/** A second uninterrupted trial shows whether the interruption is to blame. */
async function explainDifference(
  subject: TrialSubject,
  plan: TrialPlan,
  first: Trial,
  trial: Trial,
): Promise<LameduckError> {
  const show = ({ result }: Trial) => inspect(result, { depth: 10, breakLength: Number.POSITIVE_INFINITY })
  const second = await runTrial(subject, new TrialPlan('none'))
  if (haveSameResult(first, second)) {
    return plan.failure(`its result is ${show(trial)}, and with no interruption it is ${show(first)}`)
  }
  return new LameduckError(
    NOT_PROVED,
    `Two uninterrupted trials gave ${show(first)} and ${show(second)}, so results cannot be compared. ` +
      'Reset more in setUp, or give sameResult: false and judge the result in check.',
  )
}
