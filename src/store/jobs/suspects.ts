import type { ComponentContext } from '../../lifecycle/component.js'
import type { JobClaim } from './queue.js'

const byLifecycle = new WeakMap<AbortSignal, CrashSuspects>()

/**
 * The running jobs that have failed before. Any of them may be what crashes the process, even one that also threw. So a
 * job that is on its last attempt after a crash runs beside none of them, and only the culprit dies.
 */
export class CrashSuspects {
  /** The value says whether the job must run alone. */
  readonly #running = new Map<JobClaim, boolean>()

  /** A crash hits jobs of every name, so all workers of a lifecycle share one. */
  static of({ stopping }: ComponentContext): CrashSuspects {
    const suspects = byLifecycle.get(stopping) ?? new CrashSuspects()
    byLifecycle.set(stopping, suspects)
    return suspects
  }

  /** Says whether the job may run now. If so, `leave` must follow. */
  admit(job: JobClaim, isLastAttempt: boolean): boolean {
    if (job.attempts === 1) return true
    const mustRunAlone = isLastAttempt && job.crashed
    for (const [other, otherRunsAlone] of this.#running) {
      // Progress sets a job's attempts back to 1, and clears it.
      if (other.attempts > 1 && (mustRunAlone || otherRunsAlone)) return false
    }
    this.#running.set(job, mustRunAlone)
    return true
  }

  leave(job: JobClaim): void {
    this.#running.delete(job)
  }
}
