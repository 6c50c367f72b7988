import { type Job, Worker, type WorkerOptions } from 'bullmq'
import { brokerPatience } from '../background/broker-call.js'
import { FLUSH_MARGIN } from '../background/unconfirmed.js'
import type { Component, ComponentContext, StopSignals } from '../lifecycle/component.js'
import {
  invalidOption,
  LameduckError,
  messageOf,
  refuseUnknownOptions,
  requireCount,
  requireFunctions,
} from '../lifecycle/errors.js'
import { within } from '../lifecycle/wait.js'
import { Jobs } from './bullmq/jobs.js'

/** Left out are those that would break the guarantee (`autorun`, `skipLockRenewal`), and those of sandboxes. */
const WORKER_OPTIONS = [
  'connection',
  'name',
  'concurrency',
  'prefix',
  'limiter',
  'maximumRateLimitDelay',
  'lockDuration',
  'lockRenewTime',
  'stalledInterval',
  'maxStalledCount',
  'maxStartedAttempts',
  'removeOnComplete',
  'removeOnFail',
  'drainDelay',
  'runRetryDelay',
  'settings',
  'metrics',
  'telemetry',
  'skipStalledCheck',
  'skipVersionCheck',
  'skipWaitingForReady',
] as const

export interface BullWorkerOptions<Data, Result> extends Pick<WorkerOptions, (typeof WORKER_OPTIONS)[number]> {
  /** The queue's name. It is also the name in logs and in the report, unless `name` is given. */
  queue: string
  /** Its result becomes the job's return value. Its own calls obey `aborting`, not `stopping`. */
  handle(job: Job<Data, Result>, signals: StopSignals): Result | PromiseLike<Result>
}

export interface BullWorker<Data, Result> extends Component {
  /** For its events. The lifecycle runs and closes it. */
  readonly worker: Worker<Data, Result>
}

/**
 * Runs a BullMQ worker from `life.start()` to the signal. Running jobs finish, and one that outlasts the budget goes
 * back to waiting with its attempts intact.
 *
 * @example
 * life.add(bullWorker({ queue: 'mail', connection, concurrency: 8, handle: (job) => send(job.data) }))
 */
// biome-ignore lint/suspicious/noExplicitAny: BullMQ's own default, so that an existing processor fits
export function bullWorker<Data = any, Result = any>(
  options: BullWorkerOptions<Data, Result>,
): BullWorker<Data, Result> {
  if (typeof options?.queue !== 'string' || !options.queue || !options.connection) {
    throw invalidOption("Call it as bullWorker({ queue: 'mail', connection, handle }). It creates the Worker itself.")
  }
  refuseUnknownOptions('bullWorker', options, ['queue', 'handle', ...WORKER_OPTIONS])
  const { queue, handle, ...rest } = options
  requireFunctions('bullWorker', { handle })
  requireCount('concurrency', rest.concurrency ?? 1)
  // BullMQ lets an undefined option replace its default.
  const given = Object.fromEntries(Object.entries(rest).filter(([, value]) => value !== undefined)) as typeof rest
  const name = options.name ?? queue
  let jobs: Jobs<Data, Result>

  // No event says that BullMQ has given up on recording a job's outcome.
  class WatchedWorker extends Worker<Data, Result> {
    override processJob(job: Job<Data, Result>, token: string, fetchNext?: () => boolean) {
      return jobs.hold(job, () => super.processJob(job, token, fetchNext))
    }
  }
  const worker = new WatchedWorker(queue, (job) => jobs.run(job), { ...given, autorun: false })

  return {
    name,
    worker,
    attach(context) {
      jobs = new Jobs(name, handle, context)
      worker.on('completed', (job) => jobs.completed(job))
      worker.on('failed', (job, error) => job && jobs.failed(job, error))
      watchConnection(name, worker, context)
    },
    start: (context) => void worker.run().catch(context.fail),
    // Not close(): if Redis fails during that, it stops renewing locks and drops the results of running jobs.
    announce: (context) => void worker.pause(true).catch(context.fail),
    inFlight: () => jobs.inFlight(),
    cut: () => jobs.cut(),
    async flush(context) {
      const timeLeft = () => context.timeLeft() - FLUSH_MARGIN
      await within(timeLeft(), jobs.settled())
      // This waits for a fetch that is under way, whose job is then handed back. With Redis down it may never end.
      const closed = await within(Math.min(timeLeft(), brokerPatience(context)), worker.close())
      if (!closed) {
        context.log.warn(`${name} got no answer from Redis, and drops its connections`, { component: name })
        // A second worker.close(true) would only join the first.
        await within(timeLeft(), worker.getBackend().close(true))
      }
      jobs.throwIfUnconfirmed()
    },
    stats: () => jobs.stats(),
  }
}

/** The Redis client reconnects by itself. Once it has given up, BullMQ would wait for ever without a word. */
function watchConnection<Data, Result>(name: string, worker: Worker<Data, Result>, context: ComponentContext): void {
  const { log, stopping } = context
  const backend = worker.getBackend()
  const fail = (cause: unknown) => {
    if (stopping.aborted) return
    const message = `can take no more jobs: ${messageOf(cause)}`
    context.fail(new LameduckError('LAMEDUCK_CONNECTION_LOST', message, { cause }))
  }
  async function requireConnection(): Promise<void> {
    if ((await backend.client).status !== 'end') return worker.waitUntilReady()
    throw new Error('its Redis client has ended. Give it a retryStrategy that goes on, and close it in life.onClose.')
  }
  const check = () => void requireConnection().catch(fail)

  let down = false
  worker.on('error', (err: NodeJS.ErrnoException) => {
    // A refusal from every address of a host has a code and no message.
    log.warn(`${name} got an error from BullMQ: ${messageOf(err) || err.code}`, { component: name, err })
  })
  worker.on('closing', () => fail('its Worker was closed. Leave that to the lifecycle.'))
  worker.on('ioredis:close', () => {
    if (!down) log.warn(`${name} has no connection to Redis`, { component: name })
    down = true
    check()
  })
  backend.on('ready', () => {
    if (down) log.info(`${name} has recovered`, { component: name })
    down = false
  })
  check()
}
