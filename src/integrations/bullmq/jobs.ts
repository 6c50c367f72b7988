import { type Job, RATE_LIMIT_ERROR, WaitingError } from 'bullmq'
import { signalsOf } from '../../background/stop-signals.js'
import { Tally } from '../../background/tally.js'
import type { ComponentContext, StopSignals } from '../../lifecycle/component.js'
import { causedBy, LameduckError, messageOf } from '../../lifecycle/errors.js'
import { deferred } from '../../lifecycle/wait.js'

type Handle<Data, Result> = (job: Job<Data, Result>, signals: StopSignals) => Result | PromiseLike<Result>
type Outcome<Result> = { result: Result } | { error: Error }

/** How a handler tells BullMQ that it has moved the job itself. */
const MOVED = ['DelayedError', 'WaitingError', 'WaitingChildrenError']

const label = (job: Job) => `job ${job.id}`

/** Runs the jobs that BullMQ fetches, and follows each until Redis has confirmed its outcome. */
export class Jobs<Data, Result> {
  readonly #tally = new Tally()
  readonly #name: string
  readonly #handle: Handle<Data, Result>
  readonly #context: ComponentContext
  readonly #signals: StopSignals
  /** Each with the means to stop waiting for its handler. */
  readonly #running = new Map<Job, () => void>()
  readonly #held = new Set<Promise<unknown>>()
  readonly #unconfirmed = new Set<Job>()

  constructor(name: string, handle: Handle<Data, Result>, context: ComponentContext) {
    this.#name = name
    this.#handle = handle
    this.#context = context
    this.#signals = signalsOf(context)
  }

  /** `process` is all that BullMQ does with a job: it calls `run`, and then records the outcome. */
  async hold<Next>(job: Job, process: () => Promise<Next>): Promise<Next> {
    const processing = process()
    this.#held.add(processing)
    try {
      return await processing
    } finally {
      this.#held.delete(processing)
      // Before the stop BullMQ reports such a loss itself, as an error event.
      if (!this.#context.stopping.aborted) this.#unconfirmed.delete(job)
    }
  }

  async run(job: Job<Data, Result>): Promise<Result> {
    const { stopping, aborting } = this.#context
    if (stopping.aborted) return this.#release(job)
    const outcome = await this.#outcomeOf(job)
    if (outcome && 'error' in outcome) {
      const { error } = outcome
      if (MOVED.includes(error.name) || error.message === RATE_LIMIT_ERROR) throw error
    }
    // It may have swallowed the abort and returned with its work half done.
    if (!outcome || aborting.aborted) {
      this.#tally.abandoned++
      return this.#release(job)
    }
    this.#unconfirmed.add(job)
    if ('result' in outcome) {
      this.#tally.finished++
      return outcome.result
    }
    // A job has one attempt by default, and a deploy must not spend it.
    if (causedBy(stopping, outcome.error)) return this.#release(job)
    this.#countFailure(job, outcome.error)
    throw outcome.error
  }

  completed(job: Job): void {
    this.#unconfirmed.delete(job)
    this.#tally.acknowledged++
  }

  failed(job: Job, error: Error): void {
    if (this.#unconfirmed.delete(job)) this.#tally.released++
    // BullMQ fails a job that has stalled too often without running it.
    else this.#countFailure(job, error)
  }

  *inFlight(): Iterable<string> {
    for (const job of this.#running.keys()) yield label(job)
  }

  /** Their handlers run on until the exit, but whatever those return now counts for nothing. */
  cut(): void {
    for (const giveUp of this.#running.values()) giveUp()
  }

  async settled(): Promise<void> {
    while (this.#held.size > 0) await Promise.allSettled(this.#held)
  }

  throwIfUnconfirmed(): void {
    if (this.#unconfirmed.size === 0) return
    const jobs = [...this.#unconfirmed].map(label).join(', ')
    throw new LameduckError('LAMEDUCK_UNCONFIRMED', `Redis did not confirm the outcome of ${jobs}, which may run again`)
  }

  stats(): Record<string, number> {
    return this.#tally.withLag(undefined)
  }

  /** Resolves to nothing if the job is cut first. */
  async #outcomeOf(job: Job<Data, Result>): Promise<Outcome<Result> | undefined> {
    const { promise, resolve } = deferred<Outcome<Result> | undefined>()
    this.#running.set(job, () => resolve(undefined))
    const handling = async () => this.#handle(job, this.#signals)
    handling().then(
      (result) => resolve({ result }),
      // BullMQ reads the message of whatever is thrown.
      (thrown) =>
        resolve({ error: thrown instanceof Error ? thrown : new Error(messageOf(thrown), { cause: thrown }) }),
    )
    const outcome = await promise
    this.#running.delete(job)
    return outcome
  }

  async #release(job: Job): Promise<never> {
    this.#unconfirmed.add(job)
    try {
      await job.moveToWait(job.token)
      this.#unconfirmed.delete(job)
      this.#tally.released++
    } catch (err) {
      const message = `${this.#name} cannot hand back ${label(job)}: ${messageOf(err)}`
      this.#context.log.warn(message, { component: this.#name, err })
    }
    throw new WaitingError()
  }

  #countFailure(job: Job, err: Error): void {
    this.#tally.failed++
    this.#context.log.error(`${this.#name} failed on ${label(job)}: ${err.message}`, { component: this.#name, err })
  }
}
