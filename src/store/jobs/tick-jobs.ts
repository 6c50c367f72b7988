import type { TickJobs } from '../../background/stored-ticks.js'
import { checkJob, type Enqueuer } from './enqueue.js'
import type { Ticks } from './ticks.js'
import { type WorkerParts, worker } from './worker.js'

/** The replica that claims a tick wakes its own worker, so polling only has to find retries. */
const POLL_MS = 1000

const jobNameOf = (name: string) => `cron:${name}`

/** Runs `cron`'s ticks as jobs, whose input is the time at which the tick was due. */
export function tickJobs<Tx>(ticks: Ticks<Tx>, enqueuer: Enqueuer<Tx>, parts: WorkerParts<Tx>): TickJobs {
  return {
    register: (name, time) => ticks.register(name, time),
    async enqueue(name, scheduledAt) {
      const inserting = enqueuer.addOne(checkJob(jobNameOf(name), new Date(scheduledAt)))
      parts.notifier.notifyIf(await ticks.claim(name, scheduledAt, inserting), jobNameOf(name))
    },
    worker: (name, handle) =>
      worker(
        { ...parts, pollMs: POLL_MS },
        jobNameOf(name),
        ({ input, token, signal }) =>
          handle({ scheduledAt: new Date(input as string), isFirstRun: token === 1, signal }),
        // A tick's run has no checkpoints with which to show progress, so it has no timeout.
        { concurrency: 1, timeout: Number.POSITIVE_INFINITY },
      ),
  }
}
