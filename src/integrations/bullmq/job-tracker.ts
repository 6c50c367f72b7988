import type { Job } from 'bullmq'
import { HandlerRunner } from '../../background/handlers.js'
import { LameduckError, messageOf } from '../../common/errors.js'
import type { ComponentContext } from '../../lifecycle/component.js'
import { CrashBlame } from './crash-blame.js'
import { handBack } from './internals.js'

/** A handler throws an error with one of these names to tell BullMQ that it has moved the job itself. */
const MOVED_ERRORS = ['DelayedError', 'WaitingError', 'WaitingChildrenError']
const RATE_LIMIT_MESSAGE = 'bullmq:rateLimitExceeded'

const label = (job: Job) => `job ${job.id}`

/** Every release of BullMQ leaves a job alone if its processor throws an error of this name. */
const alreadyMoved = () => Object.assign(new Error('The job was handed back'), { name: 'WaitingChildrenError' })

/** BullMQ reads the message of whatever is thrown. */
const asError = (thrown: unknown) =>
  thrown instanceof Error ? thrown : new Error(messageOf(thrown), { cause: thrown })

const isMove = ({ name, message }: Error) => MOVED_ERRORS.includes(name) || message === RATE_LIMIT_MESSAGE

/** Follows each job that BullMQ fetches until Redis has confirmed its outcome. */
export class JobTracker {
  readonly #handlers: HandlerRunner<Job>
  readonly #blame: CrashBlame
  readonly #name: string
  readonly #context: ComponentContext
  /** BullMQ has fetched these jobs, and has not begun to process them. */
  readonly #unstarted = new Set<Job>()
  /** The jobs that BullMQ began to process after the adoption. Any other job of the Worker is an earlier job. */
  readonly #followed = new WeakSet<Job>()
  readonly #released = new WeakSet<Job>()
  /** An earlier job may be handed back when its handler ends or at the flush, each with its own Job object. */
  readonly #releasedEarlierIds = new Set<string | undefined>()
  readonly #held = new Map<Promise<unknown>, Job>()
  readonly #unconfirmed = new Set<Job>()

  constructor(name: string, context: ComponentContext) {
    this.#name = name
    this.#context = context
    this.#handlers = new HandlerRunner(name, context, label)
    this.#blame = new CrashBlame(context)
  }

  /** Resolves to the job if BullMQ may go on with it. */
  async fetched(job: Job | undefined): Promise<Job | undefined> {
    if (!job) return undefined
    if (this.#context.stopping.aborted) return this.#release(job)
    this.#unstarted.add(job)
    return job
  }

  /**
   * Hands back the fetched jobs. A paused Worker of early BullMQ 5 would leave them active until their locks expire.
   */
  releaseUnstarted(): void {
    for (const job of this.#unstarted) void this.#release(job)
  }

  /** `process` is all that BullMQ does with a job: it calls `run`, and then records the outcome. */
  async process(job: Job, process: () => Promise<unknown>): Promise<unknown> {
    this.#unstarted.delete(job)
    this.#followed.add(job)
    if (this.#context.stopping.aborted) return this.#release(job)
    try {
      return await this.#hold(job, process())
    } finally {
      // Before the stop, BullMQ itself reports an outcome that Redis did not record, as an error event.
      if (!this.#context.stopping.aborted) this.#unconfirmed.delete(job)
    }
  }

  async run(job: Job, handle: () => unknown): Promise<unknown> {
    this.#followed.add(job)
    if (this.#context.stopping.aborted) return this.#giveUp(job)
    const outcome = await this.#handlers.run(
      job,
      () => this.#blame.follow(job, handle),
      (thrown) => isMove(asError(thrown)),
    )
    if (outcome.kind === 'moved') throw outcome.error
    if (outcome.kind === 'stopped' || outcome.kind === 'abandoned') return this.#leaveUnfinished(job)
    this.#unconfirmed.add(job)
    if (outcome.kind === 'failed') throw asError(outcome.error)
    return outcome.result
  }

  completed(job: Job): void {
    this.#unconfirmed.delete(job)
    this.#handlers.counts.acknowledged++
  }

  failed(job: Job, error: Error): void {
    if (this.#unconfirmed.delete(job)) this.#handlers.counts.released++
    // BullMQ fails a job that has stalled too often without running it.
    else this.#handlers.countFailure(job, error)
  }

  holds(id: string): boolean {
    return [...this.#unstarted, ...this.#held.values()].some((job) => job.id === id)
  }

  hasFollowed(job: Job): boolean {
    return this.#followed.has(job)
  }

  running(): Iterable<Job> {
    return this.#handlers.running()
  }

  inFlight(): Iterable<string> {
    return this.#handlers.inFlight()
  }

  cut(): void {
    this.#handlers.cut()
  }

  /** Hands back an earlier job that was cut. After a crash the job may be the culprit, and is left to stall. */
  async releaseEarlier(job: Job | undefined): Promise<void> {
    if (!job || this.#releasedEarlierIds.has(job.id) || this.#blame.costFor(job).spends !== 'nothing') return
    this.#releasedEarlierIds.add(job.id)
    await this.#release(job)
  }

  /** Takes the place of recording the outcome of an earlier job. The rejection makes BullMQ leave the job alone. */
  async leaveEarlierUnfinished(job: Job): Promise<never> {
    if (this.#context.aborting.aborted) this.#handlers.counts.abandoned++
    if (this.#releasedEarlierIds.has(job.id)) throw alreadyMoved()
    this.#releasedEarlierIds.add(job.id)
    return this.#leaveUnfinished(job)
  }

  close(): void {
    this.#blame.end()
  }

  async settled(): Promise<void> {
    while (this.#held.size > 0) await Promise.allSettled(this.#held.keys())
  }

  throwIfUnconfirmed(): void {
    if (this.#unconfirmed.size === 0) return
    const jobs = [...this.#unconfirmed].map(label).join(', ')
    throw new LameduckError('LAMEDUCK_UNCONFIRMED', `Redis did not confirm the outcome of ${jobs}, which may run again`)
  }

  stats(): Record<string, number> {
    return this.#handlers.counts.withLag(undefined)
  }

  /**
   * Deals with a job that the stop cut short. A job has one attempt by default, so neither a deploy nor another job's
   * crash may spend an attempt.
   */
  async #leaveUnfinished(job: Job): Promise<never> {
    const cost = this.#blame.costFor(job)
    if (cost.spends === 'attempt') {
      this.#unconfirmed.add(job)
      this.#handlers.countFailure(job, cost.error)
      throw new Error(`The job caused an uncaught error: ${messageOf(cost.error)}`, { cause: cost.error })
    }
    if (cost.spends === 'nothing') return this.#giveUp(job)
    const problem = `leaves ${label(job)} to stall, since it may have caused the stop`
    this.#context.log.warn(`${this.#name} ${problem}`, { component: this.#name })
    throw alreadyMoved()
  }

  async #hold<Value>(job: Job, work: Promise<Value>): Promise<Value> {
    this.#held.set(work, job)
    try {
      return await work
    } finally {
      this.#held.delete(work)
    }
  }

  async #giveUp(job: Job): Promise<never> {
    await this.#release(job)
    throw alreadyMoved()
  }

  async #release(job: Job): Promise<undefined> {
    if (this.#released.has(job)) return
    this.#released.add(job)
    this.#unconfirmed.add(job)
    try {
      await this.#hold(job, handBack(job))
      this.#unconfirmed.delete(job)
      this.#handlers.counts.released++
    } catch (err) {
      const message = `${this.#name} cannot hand back ${label(job)}: ${messageOf(err)}`
      this.#context.log.warn(message, { component: this.#name, err })
    }
  }
}
