import { AsyncLocalStorage, executionAsyncResource } from 'node:async_hooks'
import type { Job } from 'bullmq'
import type { ComponentContext } from '../../lifecycle/component.js'

/** All workers share these, so that a culprit in one queue clears the jobs of the others. */
const currentJob = new AsyncLocalStorage<Job>()
const succeeded = new WeakSet<Job>()
const watching = new Set<CrashBlame>()

/** A monitor runs in the async context of the code that threw, and does not change what becomes of the error. */
function noteUncaught(error: unknown): void {
  // A socket keeps the context of the job that opened it, whichever job it now serves.
  const isOnSocket = 'readStart' in executionAsyncResource()
  for (const blame of watching) blame.note(error, isOnSocket ? undefined : currentJob.getStore())
}

/** What an unfinished job pays for the stop. */
export type StopCost = { spends: 'nothing' | 'stall' } | { spends: 'attempt'; error: unknown }

/** Finds the job whose uncaught error stopped the service. If that went back for free, it would crash every replica. */
export class CrashBlame {
  readonly #context: ComponentContext
  #uncaught: { error: unknown; job: Job | undefined } | undefined
  readonly #laterCulprits = new WeakMap<Job, unknown>()

  constructor(context: ComponentContext) {
    this.#context = context
    if (watching.size === 0) process.on('uncaughtExceptionMonitor', noteUncaught)
    watching.add(this)
  }

  async follow(job: Job, handle: () => unknown): Promise<unknown> {
    const result = await currentJob.run(job, handle)
    if (!this.#context.aborting.aborted) succeeded.add(job)
    return result
  }

  note(error: unknown, job: Job | undefined): void {
    // An app may carry on after an error, so it is the last one before the stop that caused it.
    if (!this.#context.stopping.aborted) this.#uncaught = { error, job }
    else if (job) this.#laterCulprits.set(job, error)
  }

  costFor(job: Job): StopCost {
    const reason = this.#context.reason()
    if (reason === 'component-failed') return { spends: 'stall' }
    if (reason !== 'uncaught-error') return { spends: 'nothing' }
    if (this.#uncaught?.job === job) return { spends: 'attempt', error: this.#uncaught.error }
    if (this.#laterCulprits.has(job)) return { spends: 'attempt', error: this.#laterCulprits.get(job) }
    // A job that succeeded pays nothing, and may only have lent its context, so it clears no other.
    const culprit = this.#uncaught?.job
    // With no culprit any job may be one. A stall bounds the crashes, where an attempt would fail the healthy for good.
    return { spends: culprit && !succeeded.has(culprit) ? 'nothing' : 'stall' }
  }

  end(): void {
    watching.delete(this)
    if (watching.size === 0) process.off('uncaughtExceptionMonitor', noteUncaught)
  }
}
