import type { Job, Worker } from 'bullmq'
import { brokerTimeoutMs } from '../../background/broker-call.js'
import { FLUSH_MARGIN_MS } from '../../background/unconfirmed.js'
import { invalidOption, messageOf } from '../../common/errors.js'
import { within } from '../../common/wait.js'
import { wrapMethod } from '../../common/wrap-method.js'
import type { Component, ComponentContext } from '../../lifecycle/component.js'
import { EarlierJobs, guardEarlierJobs } from './earlier-jobs.js'
import { connectionsOf, lockedJob, requireInternals } from './internals.js'
import { JobTracker } from './job-tracker.js'

const adopted = new WeakSet<Worker>()

export function isAdopted(worker: Worker): boolean {
  return adopted.has(worker)
}

/**
 * Builds the component that stops a Worker. The component does not start the Worker, and this module does not load
 * BullMQ.
 */
export function adoptWorker(owner: string, name: string, worker: Worker): Component {
  requireInternals(owner, worker)
  const earlier = new EarlierJobs()
  let jobs: JobTracker
  let closing = false
  let removeGuard: (() => void) | undefined

  // The Worker is paused and not closed. If Redis fails during close(), BullMQ stops renewing locks and drops the
  // results of running jobs.
  const pause = (context: ComponentContext) => void (closing || worker.pause(true).catch(context.fail))

  return {
    name,
    attach(context) {
      if (adopted.has(worker)) throw invalidOption(`The Worker of "${worker.name}" has been added before. Add it once.`)
      adopted.add(worker)
      jobs = new JobTracker(name, context)
      followJobs(worker, jobs)
      worker.on('closing', () => {
        closing = true
      })
      worker.on('resumed', () => context.stopping.aborted && pause(context))
      // Recent releases of BullMQ give a processor an AbortSignal, which `cancelJob` aborts.
      context.aborting.addEventListener('abort', () => {
        const ids = [...jobs.running()].map(({ id }) => id).concat(earlier.ids)
        for (const id of ids) if (id) worker.cancelJob?.(id, 'the grace period is nearly over')
      })
      if (!worker.isRunning()) return
      context.stopping.addEventListener('abort', () => {
        removeGuard = guardEarlierJobs(worker, jobs, context)
      })
      earlier
        .watch(worker, (id) => jobs.holds(id))
        .catch((err) => {
          const message = `${name} cannot tell which jobs were running when it was added: ${messageOf(err)}`
          if (!closing) context.log.warn(message, { component: name, err })
        })
    },
    announce(context) {
      pause(context)
      jobs.releaseUnstarted()
    },
    *inFlight() {
      yield* jobs.inFlight()
      for (const id of earlier.ids) yield `job ${id}`
    },
    cut: () => jobs.cut(),
    // A job whose handler was aborted goes back to waiting.
    lost: () => [],
    async flush(context) {
      const timeLeft = () => context.timeLeft() - FLUSH_MARGIN_MS
      // A job that cannot be read stays active until its lock expires. The report has already named that job.
      const releases = earlier.ids.map(async (id) => jobs.releaseEarlier(await lockedJob(worker, id)))
      await within(timeLeft(), Promise.allSettled([jobs.settled(), ...releases]))
      // close() waits for a fetch that is under way, whose job is then handed back. With Redis down, close() may never
      // end.
      const close = worker.close(releases.length > 0)
      const closed = await within(Math.min(timeLeft(), brokerTimeoutMs(context)), close).catch(() => false)
      if (!closed) {
        context.log.warn(`${name} got no answer from Redis, and drops its connections`, { component: name })
        // A second worker.close(true) would only join the first.
        await within(timeLeft(), Promise.allSettled(connectionsOf(worker).map((each) => each.close(true))))
      }
      removeGuard?.()
      jobs.throwIfUnconfirmed()
    },
    close: () => jobs.close(),
    stats: () => jobs.stats(),
  }
}

/**
 * Wraps the Worker's methods, because no event can hold a result back, and no event says that BullMQ has given up on
 * recording a result.
 */
function followJobs(worker: Worker, jobs: JobTracker): void {
  wrapMethod(worker, 'nextJobFromJobData', async (next, args) => jobs.fetched((await next(...args)) as Job | undefined))
  wrapMethod(worker, 'processJob', (process, args) => jobs.process(args[0] as Job, async () => process(...args)))
  wrapMethod(worker, 'callProcessJob', (call, args) => jobs.run(args[0] as Job, () => call(...args)))
  worker.on('completed', (job) => jobs.completed(job))
  worker.on('failed', (job, error) => job && jobs.failed(job, error))
}
