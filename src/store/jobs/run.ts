import { setImmediate as nextTurn } from 'node:timers/promises'
import { LameduckError, messageOf } from '../../common/errors.js'
import type { ComponentContext } from '../../lifecycle/component.js'
import { attachTimeLeft, timeLeftOn } from '../../lifecycle/time-left.js'
import { decode, encode, requireName } from '../values.js'
import type { Checkpoints } from './checkpoints.js'
import type { JobClaim, JobQueue } from './queue.js'
import { AMBIGUOUS_CHECKPOINT, type GivenCursor, RepeatDetector } from './repeats.js'
import { type StepResults, stepKey } from './step-results.js'

/** The rest of the lease is for a timer that fires late, and for the handler to hear of the abort. */
const TRUSTED_SHARE_OF_LEASE = 0.9
const MAX_WATCH_MS = 60_000

const INVALID_STEP = 'LAMEDUCK_INVALID_STEP'
/** Only a change to the handler mends these, so the job is dead at once. */
export const HANDLER_FAULTS = [AMBIGUOUS_CHECKPOINT, INVALID_STEP]
/** A checkpoint throws this to roll back, before the reason for the loss is looked up. */
const NOT_OURS = new Error('The job is no longer ours.')

/** What a step's function gets. */
export interface StepCall {
  /** The same in every run of this step of this job, and in no other. Give it to the provider as the idempotency key. */
  readonly key: string
  /** The job's signal. */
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
  /** Set once the run must not go on. It outlives a handler that catches the error, so that the job is not marked done. */
  interruption: { error: unknown } | undefined
  /** When the run began or last got further, by `performance.now()`. */
  progressedAt = performance.now()
  readonly #claim: JobClaim
  readonly #settings: RunSettings<Tx>
  #cursor: unknown
  #hasReadCursor = false
  #hasSkipped = false
  #hasHandlerEnded = false
  #hasEnded = false
  /** The steps that this run has begun, but for those whose function threw. */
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

  /** A handler that only logs its job has not read the cursor. */
  toJSON(): object {
    return { id: this.id, input: this.input, cursor: this.#cursor, attempt: this.attempt, token: this.token }
  }

  get attempt(): number {
    return this.#claim.attempts
  }

  /** Made on first use, with its timer, since most short jobs never look at it. */
  get signal(): AbortSignal {
    if (!this.#controller) {
      this.#controller = new AbortController()
      attachTimeLeft(this.#controller.signal, () => timeLeftOn(this.#settings.context.aborting))
      if (this.interruption) this.#controller.abort(this.interruption.error)
    }
    // After a blocked event loop, the handler may look before the timer has fired.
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
    // A replay is no place to stop, or a stop could undo each of a resumed job's runs before it got any further.
    if (outcome.isNew) await this.#stopIfAsked(true)
    // It is decoded on the first run too, so that a replay cannot differ from it.
    return decode(outcome.result)
  }

  /** Steps that outlive the handler, as beside one that threw, get to store their results before the job moves on. */
  afterHandler(): Promise<unknown> | undefined {
    this.#hasHandlerEnded = true
    return this.#openSteps && Promise.allSettled(this.#openSteps)
  }

  /** Gives the reason of the first interruption, which is the one that counts. */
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
    // Nothing new begins, but the calls that are under way are not aborted.
    this.interruption ??= { error: stopping.reason }
    throw this.interruption.error
  }

  async #explainLoss(): Promise<unknown> {
    // The job is lost whatever the answer, which only tells a cancellation from a new owner.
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

  /** The handler may catch what its function throws. Any failure of the store's ends the run. */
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

  /** A worker that is cut off from the database hears nothing from it, so only its own clock can end the run. */
  readonly #watchLease = (): void => {
    clearTimeout(this.#leaseTimer)
    if (this.#hasEnded || this.#claim.isAborted) return
    const leftMs = this.#claim.renewedAt + this.#settings.leaseMs * TRUSTED_SHARE_OF_LEASE - performance.now()
    if (leftMs <= 0) this.lose('could not be renewed in time, so another worker may take it')
    else this.#leaseTimer = setTimeout(this.#watchLease, Math.min(leftMs, MAX_WATCH_MS)).unref()
  }
}
