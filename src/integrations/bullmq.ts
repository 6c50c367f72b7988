// The BullMQ adapter leaves fetching and locks to BullMQ's Worker. bullmq/adopt.ts wraps that Worker, job-tracker.ts
// follows each job until Redis has its outcome, and crash-blame.ts decides which job spends an attempt after a crash.

import { type Job, Worker, type WorkerOptions } from 'bullmq'
import { signalsOf } from '../background/stop-context.js'
import { invalidOption, refuseUnknownOptions, requireCount, requireFunctions } from '../common/errors.js'
import type { Component, StopSignals } from '../lifecycle/component.js'
import { adoptWorker } from './bullmq/adopt.js'
import { watchConnection } from './bullmq/watch-connection.js'

/**
 * The options that are passed to BullMQ. The list leaves out the sandbox options, and `autorun` and `skipLockRenewal`,
 * which would break the guarantee.
 */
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

/** Early releases of BullMQ 5 lack some of the options. */
type PassedOptions = Pick<WorkerOptions, (typeof WORKER_OPTIONS)[number] & keyof WorkerOptions>

export interface BullWorkerOptions<Data, Result> extends PassedOptions {
  /** The worker's name in logs, in the report and in BullMQ. */
  name?: string
  /** The queue's name, which is also the name in logs and in the report unless `name` is given. */
  queue: string
  /**
   * Handles one job, and its result becomes the job's return value. Pass `aborting`, not `stopping`, to the calls that
   * the handler makes.
   */
  handle(job: Job<Data, Result>, signals: StopSignals): Result | PromiseLike<Result>
}

export interface BullWorker<Data, Result> extends Component {
  /** BullMQ's Worker, for listening to its events. Leave `run()` and `close()` to the lifecycle. */
  readonly worker: Worker<Data, Result>
}

/**
 * Runs a BullMQ worker until the signal. Running jobs finish, and a job that outlasts the budget goes back to its queue
 * with no attempt spent. Pass an existing Worker, or the options for a new one.
 *
 * @example
 * life.add(bullWorker({ queue: 'mail', connection, concurrency: 8, handle: (job) => send(job.data) }))
 * life.add(bullWorker(new Worker('mail', processor, { connection })))
 */
// biome-ignore lint/suspicious/noExplicitAny: BullMQ's own default, so that an existing processor fits
export function bullWorker<Data = any, Result = any>(
  source: BullWorkerOptions<Data, Result> | Worker<Data, Result>,
): BullWorker<Data, Result> {
  let signals: StopSignals
  const worker = isWorker<Data, Result>(source) ? source : createWorker(source, () => signals)
  const name = worker.opts.name ?? worker.name
  const component = adoptWorker('bullWorker', name, worker)
  return {
    ...component,
    worker,
    attach(context) {
      signals = signalsOf(context)
      component.attach?.(context)
      watchConnection(name, worker, context)
    },
    start(context) {
      // During the stop, the flush reports whatever a failed connection has cost.
      if (!worker.isRunning()) worker.run().catch((error) => context.stopping.aborted || context.fail(error))
    },
  }
}

/** `instanceof` would miss a Worker from another copy of BullMQ. */
function isWorker<Data, Result>(source: object): source is Worker<Data, Result> {
  return typeof (source as Partial<Worker> | undefined)?.isRunning === 'function'
}

function createWorker<Data, Result>(
  options: BullWorkerOptions<Data, Result>,
  signals: () => StopSignals,
): Worker<Data, Result> {
  if (typeof options?.queue !== 'string' || !options.queue || !options.connection) {
    throw invalidOption("Call it as bullWorker({ queue: 'mail', connection, handle }), or as bullWorker(worker).")
  }
  refuseUnknownOptions('bullWorker', options, ['queue', 'handle', ...WORKER_OPTIONS])
  const { queue, handle, ...rest } = options
  requireFunctions('bullWorker', { handle })
  requireCount('concurrency', rest.concurrency ?? 1)
  // BullMQ lets an undefined option replace its default.
  const given = Object.fromEntries(Object.entries(rest).filter(([, value]) => value !== undefined)) as typeof rest
  return new Worker<Data, Result>(queue, async (job) => handle(job, signals()), { ...given, autorun: false })
}
