import { setImmediate as nextTurn } from 'node:timers/promises'
import { LameduckError, messageOf } from '../../common/errors.js'
import type { ComponentContext } from '../../lifecycle/component.js'
import { attachTimeLeft, timeLeftOn } from '../../lifecycle/time-left.js'
import { decode, encode, requireName } from '../values.js'
import type { Checkpoints } from './checkpoints.js'
import type { JobClaim, JobQueue } from './queue.js'
import { AMBIGUOUS_CHECKPOINT, type GivenCursor, RepeatDetector } from './repeats.js'
import { type StepResults, stepKey } from './step-results.js'

/**
 * A run trusts this share of its lease. The rest allows for a timer that fires late, and for the handler to react to
 * the abort.
 */
const TRUSTED_SHARE_OF_LEASE = 0.9
const MAX_WATCH_MS = 60_000

const INVALID_STEP = 'LAMEDUCK_INVALID_STEP'
/** Only a change to the handler mends an error with one of these codes, so the job is dead at once. */
export const HANDLER_FAULTS = [AMBIGUOUS_CHECKPOINT, INVALID_STEP]
/** A checkpoint throws this error to roll back, before the reason for the loss is looked up. */
const NOT_OURS = new Error('The job is no longer ours.')

/** The argument of the function that is given to `job.step`. */
export interface StepCall {
  /**
   * A UUID that is the same in every run of this step of this job, and differs for any other step. Give it to the
   * provider as the idempotency key.
   */
  readonly key: string
  /** The same signal as `job.signal`. */
  readonly signal: AbortSignal
}

/** What all runs of one worker share. */
export interface RunSettings<Tx> {
  readonly jobs: JobQueue<Tx>
  readonly checkpoints: Checkpoints<Tx>
  readonly steps: StepResults<Tx>
  readonly leaseMs: number
  readonly context: ComponentContext
}

/** One run of a job, as its handler sees it. */
export class JobRun<Tx> {
  readonly id: string
  readonly token: number
  readonly input: unknown
  /**
   * The reason why the run must not go on. The reason is kept even if the handler catches the error, so that the job is
   * not marked done.
   */
  interruption: { error: unknown } | undefined
  /** When the run began or last made progress, by `performance.now()`. */
  progressedAt = performance.now()
  readonly #claim: JobClaim
  readonly #settings: RunSettings<Tx>
  #cursor: unknown
  #hasReadCursor = false
  #hasSkipped = false
  #hasHandlerEnded = false
  #hasEnded = false
  /** The names of the steps that this run has begun, except steps whose function threw. */
  #stepNames: Set<string> | undefined
  #openSteps: Set<Promise<unknown>> | undefined
  #repeats: RepeatDetector<Tx> | undefined
  #controller: AbortController | undefined
  #leaseTimer: NodeJS.Timeout | undefined

  constructor(claim: JobClaim, settings: RunSettings<Tx>) {
    this.id = claim.id
    this.token = claim.token
    this.input = decode(claim.input)
    this.#cursor = decode(claim.cursor)
    this.#claim = claim
    this.#settings = settings
    // A handler that spreads the job into an object of its own must get the cursor too.
    Object.defineProperty(this, 'cursor', JobRun.#cursorProperty)
  }

  static readonly #cursorProperty = {
    enumerable: true,
    get(this: JobRun<unknown>): unknown {
      this.#hasReadCursor = true
      return this.#cursor
    },
  }

  /** Serialising the job, as a logger does, must not count as reading the cursor. */
  toJSON(): object {
    return { id: this.id, input: this.input, cursor: this.#cursor, attempt: this.attempt, token: this.token }
  }

  get attempt(): number {
    return this.#claim.attempts
  }

  /** The signal and its lease timer are made on first use, since most short jobs never read the signal. */
  get signal(): AbortSignal {
    if (!this.#controller) {
      this.#controller = new AbortController()
      attachTimeLeft(this.#controller.signal, () => timeLeftOn(this.#settings.context.aborting))
      if (this.interruption) this.#controller.abort(this.interruption.error)
    }
    // After a blocked event loop, the handler may read the signal before the timer has fired.
    this.#watchLease()
    return this.#controller.signal
  }

  readonly checkpoint = async (cursor: unknown, work?: (tx: Tx) => unknown): Promise<void> => {
    if (this.interruption) throw this.interruption.error
    let isProgress: boolean
    try {
      const text = encode('cursor', cursor)
      isProgress = await this.#saveUnlessRepeat({ json: text, isName: typeof cursor === 'string' }, work ?? undefined)
      this.#cursor = decode(text)
    } catch (error) {
      // A commit whose answer was lost may have happened, so only the next claim knows which step comes next.
      throw error === NOT_OURS ? await this.#explainLoss() : this.interrupt(error)
    }
    await this.#stopIfAsked(isProgress)
  }

  readonly step = async (name: string, call: (given: StepCall) => unknown): Promise<unknown> => {
    if (this.interruption) throw this.interruption.error
    if (this.#hasHandlerEnded)
      throw new LameduckError(INVALID_STEP, `The handler of job ${this.id} has ended. Await each step.`)
    this.#beginStep(name, call)
    const running = this.#runOrReplay(name, call)
    this.#openSteps ??= new Set()
    this.#openSteps.add(running)
    const outcome = await running.finally(() => this.#openSteps?.delete(running))
    this.progressedAt = performance.now()
    // A run does not stop at a replayed step. Otherwise repeated stops could end each run before it made any progress.
    if (outcome.isNew) await this.#stopIfAsked(true)
    // The result is decoded on the first run too, so that a replay cannot differ from the first run.
    return decode(outcome.result)
  }

  /**
   * Refuses new steps, and waits for the steps that outlive the handler, as when a parallel step threw. Those steps
   * store their results before the job is completed or retried.
   */
  afterHandler(): Promise<unknown> | undefined {
    this.#hasHandlerEnded = true
    return this.#openSteps && Promise.allSettled(this.#openSteps)
  }

  /** Aborts the run. Returns the reason of the first interruption, which is the reason that counts. */
  interrupt(error: unknown): unknown {
    this.interruption ??= { error }
    this.#claim.isAborted = true
    this.#controller?.abort(error)
    return this.interruption.error
  }

  cancel(): void {
    this.#claim.isCancelled = true
    this.lose()
  }

  lose(problem = 'ran out, and another worker has it'): unknown {
    return this.interrupt(
      this.#claim.isCancelled
        ? new LameduckError('LAMEDUCK_JOB_CANCELLED', `Job ${this.id} was cancelled.`)
        : new LameduckError('LAMEDUCK_JOB_LOST', `The lease of job ${this.id} ${problem}.`),
    )
  }

  end(): void {
    this.#hasEnded = true
    clearTimeout(this.#leaseTimer)
  }

  async #stopIfAsked(isProgress: boolean): Promise<void> {
    // With a synchronous driver, a loop of checkpoints would otherwise never let a signal in.
    await nextTurn()
    const { stopping } = this.#settings.context
    if (!stopping.aborted) return
    if (isProgress) this.#claim.mayHaveCausedStop = false
    if (this.#repeats && !this.#repeats.canResume) return
    if (!this.#openSteps?.size) throw this.interrupt(stopping.reason)
    // No new step or checkpoint begins, but the calls that are under way are not aborted.
    this.interruption ??= { error: stopping.reason }
    throw this.interruption.error
  }

  async #explainLoss(): Promise<unknown> {
    // The job is lost even if this query fails. The answer only tells a cancellation from a new owner.
    await this.#settings.jobs.findLost([this.#claim]).catch(() => {})
    return this.lose()
  }

  #beginStep(name: string, call: unknown): void {
    try {
      requireName('name of a step', name)
      if (typeof call !== 'function') throw new TypeError("Call it as job.step('charge', fn).")
      this.#stepNames ??= new Set()
      // The second call would get the first one's result, and never be made.
      if (this.#stepNames.has(name)) throw new Error(`The name "${name}" is used twice. Give each call its own.`)
      this.#stepNames.add(name)
    } catch (cause) {
      throw this.#invalidStep(cause)
    }
  }

  /** An error of the step's function goes to the handler, which may catch it. An error of the store ends the run. */
  async #runOrReplay(name: string, call: (given: StepCall) => unknown) {
    const { steps } = this.#settings
    const endRun = (error: unknown) => Promise.reject(this.interrupt(error))
    const stored = await steps.find(this.#claim, name).catch(endRun)
    if (stored === 'lost') throw await this.#explainLoss()
    if (stored !== 'new') return { result: stored.result, isNew: false }

    const { signal } = this
    signal.throwIfAborted()
    let value: unknown
    try {
      value = await call({ key: stepKey(this.id, name), signal })
    } catch (error) {
      this.#stepNames?.delete(name)
      throw error
    }
    // The function may have swallowed the abort, and returned with its call half made.
    signal.throwIfAborted()
    const result = this.#encodeResult(name, value)
    if (!(await steps.save(this.#claim, name, result).catch(endRun))) throw await this.#explainLoss()
    return { result, isNew: true }
  }

  #encodeResult(name: string, value: unknown): string | null {
    try {
      return encode(`result of "${name}"`, value)
    } catch (cause) {
      throw this.#invalidStep(cause)
    }
  }

  #invalidStep(cause: unknown): unknown {
    const message = `A step of job ${this.id} is not valid. ${messageOf(cause)}`
    return this.interrupt(new LameduckError(INVALID_STEP, message, { cause }))
  }

  /** Resolves to whether the job has made progress. */
  async #saveUnlessRepeat(cursor: GivenCursor, work: ((tx: Tx) => unknown) | undefined): Promise<boolean> {
    const { checkpoints, leaseMs, context } = this.#settings
    this.#repeats ??= new RepeatDetector(this.#claim, checkpoints, !this.#hasReadCursor)
    if (await this.#repeats.isRepeat(cursor, work !== undefined)) {
      this.progressedAt = performance.now()
      if (work && !this.#hasSkipped) {
        this.#hasSkipped = true
        context.log.info(`job ${this.id} skips the checkpoints that an earlier run committed`, { job: this.id })
      }
      return false
    }
    const isNew = await checkpoints.save(this.#claim, cursor.json, leaseMs, work, () => NOT_OURS)
    if (isNew) this.progressedAt = performance.now()
    return isNew
  }

  /**
   * A worker that is cut off from the database hears nothing from it, so the worker's own clock must end the run before
   * the lease does.
   */
  readonly #watchLease = (): void => {
    clearTimeout(this.#leaseTimer)
    if (this.#hasEnded || this.#claim.isAborted) return
    const leftMs = this.#claim.renewedAt + this.#settings.leaseMs * TRUSTED_SHARE_OF_LEASE - performance.now()
    if (leftMs <= 0) this.lose('could not be renewed in time, so another worker may take it')
    else this.#leaseTimer = setTimeout(this.#watchLease, Math.min(leftMs, MAX_WATCH_MS)).unref()
  }
}
