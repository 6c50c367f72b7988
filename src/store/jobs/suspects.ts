import type { ComponentContext } from '../../lifecycle/component.js'
import type { JobClaim } from './queue.js'

const byLifecycle = new WeakMap<AbortSignal, CrashSuspects>()

/**
 * Tracks the suspects: the running jobs that have failed before. Any suspect may be the job that crashes the process,
 * even if its last failure was a thrown error. So a job that is on its last attempt after a crash runs beside no other
 * suspect, and another job's crash cannot use up that attempt.
 */
export class CrashSuspects {
  /** For each running suspect, whether it must run alone. */
  readonly #running = new Map<JobClaim, boolean>()

  /** A crash hits jobs of every name, so all workers of a lifecycle share one instance. */
  static of({ stopping }: ComponentContext): CrashSuspects {
    const suspects = byLifecycle.get(stopping) ?? new CrashSuspects()
    byLifecycle.set(stopping, suspects)
    return suspects
  }

  /** Returns whether the job may run now. If so, the caller must call `leave` when the run ends. */
  admit(job: JobClaim, isLastAttempt: boolean): boolean {
    if (job.attempts === 1) return true
    const mustRunAlone = isLastAttempt && job.crashed
    for (const [other, otherRunsAlone] of this.#running) {
      // Progress sets a job's attempts back to 1, so the job is no longer a suspect.
      if (other.attempts > 1 && (mustRunAlone || otherRunsAlone)) return false
    }
    this.#running.set(job, mustRunAlone)
    return true
  }

  leave(job: JobClaim): void {
    this.#running.delete(job)
  }
}
