import { AsyncLocalStorage, executionAsyncResource } from 'node:async_hooks'
import type { Job } from 'bullmq'
import type { ComponentContext } from '../../lifecycle/component.js'

/** All workers share this state, so that finding the culprit in one queue clears the jobs of the other queues. */
const currentJob = new AsyncLocalStorage<Job>()
const succeeded = new WeakSet<Job>()
const watching = new Set<CrashBlame>()

/** A monitor runs in the async context of the code that threw, and does not change what becomes of the error. */
function noteUncaught(error: unknown): void {
  // A socket keeps the context of the job that opened it, whichever job it now serves.
  const isOnSocket = 'readStart' in executionAsyncResource()
  for (const blame of watching) blame.note(error, isOnSocket ? undefined : currentJob.getStore())
}

/** What an unfinished job spends because of the stop. */
export type StopCost = { spends: 'nothing' | 'stall' } | { spends: 'attempt'; error: unknown }

/**
 * Finds the job whose uncaught error stopped the service. If that job went back with no attempt spent, it would crash
 * every replica in turn.
 */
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
    // An app may carry on after an uncaught error, so the last error before the stop is the cause.
    if (!this.#context.stopping.aborted) this.#uncaught = { error, job }
    else if (job) this.#laterCulprits.set(job, error)
  }

  costFor(job: Job): StopCost {
    const reason = this.#context.reason()
    if (reason === 'component-failed') return { spends: 'stall' }
    if (reason !== 'uncaught-error') return { spends: 'nothing' }
    if (this.#uncaught?.job === job) return { spends: 'attempt', error: this.#uncaught.error }
    if (this.#laterCulprits.has(job)) return { spends: 'attempt', error: this.#laterCulprits.get(job) }
    // A job that succeeded spends nothing, and other code may have thrown in its async context. Blaming such a job
    // does not prove the others innocent.
    const culprit = this.#uncaught?.job
    // With no known culprit, any job may be at fault. Spending a stall bounds the crashes, whereas spending an attempt
    // would fail healthy jobs for good.
    return { spends: culprit && !succeeded.has(culprit) ? 'nothing' : 'stall' }
  }

  end(): void {
    watching.delete(this)
    if (watching.size === 0) process.off('uncaughtExceptionMonitor', noteUncaught)
  }
}
