import { setTimeout as sleep } from 'node:timers/promises'
import type { Job, Worker } from 'bullmq'
import { causedBy } from '../../common/errors.js'
import { wrapMethod } from '../../common/wrap-method.js'
import type { StopSignals } from '../../lifecycle/component.js'
import { jobClassOf, locksOf } from './internals.js'
import type { JobTracker } from './job-tracker.js'

const POLL_MS = 50

const lockedJobIds = async (worker: Worker) => [...(await locksOf(worker)).keys()]

/**
 * Tracks the earlier jobs: those that a Worker was already running when it was adopted. Only its lock shows that an
 * earlier job still runs.
 */
export class EarlierJobs {
  ids: string[] = []

  /** Resolves when the last earlier job has ended. `isFollowed` is true of a job that started after the adoption. */
  async watch(worker: Worker, isFollowed: (id: string) => boolean): Promise<void> {
    this.ids = (await lockedJobIds(worker)).filter((id) => !isFollowed(id))
    while (this.ids.length > 0) {
      await sleep(POLL_MS, undefined, { ref: false })
      // A failure to read the locks does not show that a job has ended.
      const locked = await lockedJobIds(worker).catch(() => this.ids)
      this.ids = this.ids.filter((id) => locked.includes(id) && !isFollowed(id))
    }
  }
}

/**
 * Keeps BullMQ from recording an earlier job as completed or failed when the stop may have cut its handler short.
 * The Worker's own methods were entered before the adoption, so the only calls left to wrap are those on the job, and
 * the job can be reached only through its class. Returns the function that removes the wrappers.
 */
export function guardEarlierJobs(worker: Worker, jobs: JobTracker, { stopping, aborting }: StopSignals): () => void {
  const guard = (method: string, isCutShort: (resultOrError: unknown) => boolean) =>
    wrapMethod<Job>(jobClassOf(worker).prototype, method, (record, args, job) => {
      const isEarlier = Reflect.get(job, 'queue') === worker && !jobs.hasFollowed(job)
      return isEarlier && isCutShort(args[0]) ? jobs.leaveEarlierUnfinished(job) : record(...args)
    })
  const unwrapCompleted = guard('moveToCompleted', () => aborting.aborted)
  const unwrapFailed = guard('moveToFailed', (error) => aborting.aborted || causedBy(stopping, error))
  return () => {
    unwrapCompleted()
    unwrapFailed()
  }
}
