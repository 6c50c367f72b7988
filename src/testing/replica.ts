import { deferred, within } from '../common/wait.js'
import { wrapMethod } from '../common/wrap-method.js'
import { createLifecycle } from '../lifecycle/lifecycle.js'
import type { JobRun } from '../store/jobs/run.js'
import { type WorkerParts, worker } from '../store/jobs/worker.js'
import type { Interruption, TrialPlan } from './plan.js'

const MAX_LABEL_CHARS = 100
/** No lease or budget ends by itself during a trial. A crash spends one attempt, which leaves a retry for a throw. */
const WORKER_OPTIONS = { concurrency: 1, attempts: 3, retryDelay: 0, lease: '1h', timeout: Number.POSITIVE_INFINITY }
const LIFECYCLE_OPTIONS = { signals: false, logger: false, gracePeriod: '1h', drainDelay: 0 } as const

type CallWrapper = (call: () => Promise<unknown>) => Promise<unknown>

/**
 * Simulates one process, which runs the job once on a real worker and lifecycle. After its crash the replica writes
 * nothing, and the handler's checkpoints and steps neither return nor throw. So no `catch` or `finally` runs, as after
 * SIGKILL.
 */
export class SimulatedReplica {
  /** What the run threw, if it failed. */
  error: unknown
  readonly #parts: WorkerParts<unknown>
  readonly #plan: TrialPlan
  readonly #life = createLifecycle(LIFECYCLE_OPTIONS)
  readonly #crashError = new Error('This run has crashed, and its trial is over.')
  readonly #crashed = deferred<void>()
  readonly #ended = deferred<void>()
  readonly #unwinding = deferred<void>()
  readonly #openCalls = new Set<Promise<unknown>>()
  #hasCrashed = false
  #run: JobRun<unknown> | undefined
  #handling: Promise<unknown> | undefined

  constructor(parts: WorkerParts<unknown>, plan: TrialPlan) {
    this.#parts = parts
    this.#plan = plan
  }

  /** Runs the job once, stops the worker, and resolves to whether the run ended in time. */
  async run(name: string, handle: (job: JobRun<unknown>) => unknown, timeoutMs: number): Promise<boolean> {
    const handleUntilCrash = async (job: JobRun<unknown>) => {
      this.#run = job
      // The steps of a crashed run never end, so the worker must not wait for them.
      wrapMethod(job, 'afterHandler', (afterHandler) => Promise.race([afterHandler(), this.#crashed.promise]))
      this.#handling = (async () => handle(job))()
      const result = await Promise.race([this.#handling, this.#crashed.promise])
      if (!this.#hasCrashed && this.#plan.reachEnd()) this.#crash()
      return result
    }
    const parts = { ...this.#parts, ...this.#points(), jobs: this.#jobs() }
    this.#life.add(worker(parts, name, handleUntilCrash, WORKER_OPTIONS))
    await this.#life.start()
    const isInTime = await within(timeoutMs, this.#ended.promise)
    if (!isInTime) this.#crash()
    // A commit that was under way at the crash lands before the next run begins.
    const isQuiet = isInTime && (await within(timeoutMs, Promise.allSettled(this.#openCalls)))
    await this.#life.shutdown()
    return isQuiet
  }

  /**
   * Lets a crashed handler throw, so that it gives back its connections and timers. Resolves once the handler has
   * ended.
   */
  async unwind(): Promise<void> {
    if (!this.#hasCrashed) return
    this.#run?.interrupt(this.#crashError)
    this.#unwinding.resolve()
    await this.#handling?.catch(() => {})
  }

  #crash(): void {
    this.#hasCrashed = true
    this.#crashed.resolve()
  }

  /**
   * Returns a queue that gives the worker one claim. The outcome of that run reaches the database unless the replica
   * has crashed.
   */
  #jobs(): WorkerParts<unknown>['jobs'] {
    const { jobs } = this.#parts
    const endRun = async <Result>(write: () => Promise<Result>, unwritten: Result) => {
      const result = this.#hasCrashed ? unwritten : await write()
      this.#ended.resolve()
      return result
    }
    return intercept(jobs, {
      claim: async (...given) => (this.#run ? [] : jobs.claim(...given)),
      complete: (...given) => endRun(() => jobs.complete(...given), []),
      release: (...given) => endRun(() => jobs.release(...given), undefined),
      fail: (claim, error, retryIn) => {
        this.error = error
        return endRun(() => jobs.fail(claim, error, retryIn), false)
      },
    })
  }

  #points(): Pick<WorkerParts<unknown>, 'checkpoints' | 'steps'> {
    const { checkpoints, steps } = this.#parts
    const saveCheckpoint: typeof checkpoints.save = async (claim, cursor, leaseMs, work, lost) => {
      const interruption = this.#plan.reach(`checkpoint ${String(cursor ?? undefined).slice(0, MAX_LABEL_CHARS)}`)
      if (!work) this.#beforeCommit(interruption)
      const given = work && ((tx: unknown) => this.#beforeCommit(interruption, work(tx)))
      return this.#afterCommit(interruption, await checkpoints.save(claim, cursor, leaseMs, given, lost))
    }
    const saveStep: typeof steps.save = async (claim, name, result) => {
      const interruption = this.#plan.reach(`step ${JSON.stringify(name)}`)
      this.#beforeCommit(interruption)
      return this.#afterCommit(interruption, await steps.save(claim, name, result))
    }
    return {
      checkpoints: intercept(checkpoints, { save: saveCheckpoint }, this.#whileAlive),
      steps: intercept(steps, { save: saveStep }, this.#whileAlive),
    }
  }

  /**
   * A crash rolls back every open checkpoint, even one whose work hangs. On SQLite, this method has to be synchronous.
   */
  #beforeCommit(interruption: Interruption, work?: unknown): unknown {
    if (typeof Object(work).then === 'function') {
      return Promise.race([work, this.#crashed.promise]).then(() => this.#beforeCommit(interruption))
    }
    if (interruption === 'crash before') this.#crash()
    if (this.#hasCrashed) throw this.#crashError
    return undefined
  }

  /** A repeated stop comes only after progress, so that it cannot keep a correct handler from finishing. */
  #afterCommit(interruption: Interruption, isProgress: boolean): boolean {
    if (interruption === 'crash after') this.#crash()
    if (interruption === 'stop after' || (interruption === 'stop always' && isProgress)) void this.#life.shutdown()
    return isProgress
  }

  readonly #whileAlive: CallWrapper = async (call) => {
    if (!this.#hasCrashed) {
      const pending = call()
      this.#openCalls.add(pending)
      await Promise.allSettled([pending])
      this.#openCalls.delete(pending)
      if (!this.#hasCrashed) return pending
    }
    await this.#unwinding.promise
    throw this.#crashError
  }
}

/** Gives a stand-in for an object whose members are all asynchronous methods. Every call passes through `around`. */
function intercept<Target extends object>(
  target: Target,
  overrides: Partial<Target>,
  around: CallWrapper = (call) => call(),
): Target {
  return new Proxy(target, {
    get(_, name) {
      const method = Reflect.get(overrides, name) ?? Reflect.get(target, name)
      return (...given: unknown[]) => around(() => Reflect.apply(method as () => Promise<unknown>, target, given))
    },
  })
}
