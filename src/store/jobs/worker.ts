import { backoff } from '../../background/backoff.js'
import { pollingConsumer } from '../../background/consumer.js'
import { isStoppingForFailure } from '../../background/stop-context.js'
import { type Duration, formatDuration, parseDuration, parseDurationOrInfinity } from '../../common/duration.js'
import {
  invalidOption,
  LameduckError,
  messageOf,
  refuseUnknownOptions,
  requireCount,
  requireFunctions,
} from '../../common/errors.js'
import type { Component, ComponentContext } from '../../lifecycle/component.js'
import { encode, requireName, storableMessage } from '../values.js'
import type { WorkNotifier } from '../work-notifier.js'
import type { Checkpoints } from './checkpoints.js'
import { CRASHED } from './claim-statement.js'
import type { JobClaim, JobQueue } from './queue.js'
import { HANDLER_FAULTS, JobRun } from './run.js'
import type { StepResults } from './step-results.js'
import { CrashSuspects } from './suspects.js'
import { Timeouts } from './timeouts.js'
import { JOB_ENDED_CHANNEL } from './waiters.js'

export interface WorkerOptions {
  /** How many jobs run at once in this process. Default: 10. */
  concurrency?: number
  /** How many failures or crashes in a row, with no progress between them, make a job dead. Default: 20. */
  attempts?: number
  /**
   * How long a killed worker's job waits before another worker takes it. Keep the lease above the longest time for
   * which your event loop is blocked. Default: 10 s.
   */
  lease?: Duration
  /**
   * The longest pause after the first failure. The pause doubles with each further failure, up to an hour. Default: 1
   * s.
   */
  retryDelay?: Duration
  /**
   * A run fails once it has gone this long without a new checkpoint or step. `Infinity` turns the limit off. Default: 1
   * hour.
   */
  timeout?: Duration
  /**
   * Return true if another attempt would fail the same way. The job is then dead at once. Default: every error is
   * retried.
   */
  isPermanent?(error: unknown): boolean
}

export interface WorkerParts<Tx> {
  readonly jobs: JobQueue<Tx>
  readonly checkpoints: Checkpoints<Tx>
  readonly steps: StepResults<Tx>
  readonly notifier: WorkNotifier
  /** The runs of all the store's workers in this process, so that a cancellation reaches them at once. */
  readonly runs: Set<JobRun<Tx>>
  readonly pollMs?: number
}

const OPTIONS = ['concurrency', 'attempts', 'lease', 'retryDelay', 'timeout', 'isPermanent']
const HOUR_MS = 3_600_000
/** A worker with more free slots claims in several statements, so that some jobs run while the database finds the rest. */
const MAX_CLAIM_JOBS = 1000
const MIN_LEASE_MS = 500
/** How long a job is put off when it may not run beside another crash suspect. */
const SUSPECT_DELAY_MS = 500

function settingsOf(options: WorkerOptions) {
  refuseUnknownOptions('worker', options, OPTIONS)
  const { timeout = HOUR_MS, isPermanent = () => false } = options
  requireFunctions('worker', { isPermanent })
  const lease = Math.round(parseDuration(options.lease ?? 10_000, 'lease'))
  if (lease < MIN_LEASE_MS) throw invalidOption(`lease is ${formatDuration(lease)}. Give at least ${MIN_LEASE_MS}ms.`)
  const timeoutMs = parseDurationOrInfinity(timeout, 'timeout')
  if (timeoutMs === 0) throw invalidOption('timeout is 0. For no limit, give Infinity.')
  return {
    attempts: requireCount('attempts', options.attempts ?? 20),
    retryDelay: parseDuration(options.retryDelay ?? 1000, 'retryDelay'),
    lease,
    timeoutMs,
    isPermanent,
  }
}

/** Builds a worker on the polling consumer: claims are its messages, and completing a job acknowledges one. */
export function worker<Tx>(
  { jobs, checkpoints, steps, notifier, runs, pollMs }: WorkerParts<Tx>,
  name: string,
  handle: (job: JobRun<Tx>) => unknown,
  options: WorkerOptions,
): Component {
  const { attempts, retryDelay, lease, timeoutMs, isPermanent } = settingsOf(options)
  requireName('job name', name)
  requireFunctions('worker', { handle })
  const timeouts = new Timeouts<JobRun<Tx>>(timeoutMs)
  const running = new Map<JobClaim, JobRun<Tx>>()
  let context: ComponentContext
  let suspects: CrashSuspects

  async function claim(max: number): Promise<JobClaim[] | undefined> {
    const claims = await withFreshLeases(await jobs.claim(name, max, lease))
    if (claims.length === 0) return undefined
    // A job whose last attempt throws is marked dead at once. So a job that is claimed beyond its attempts must have
    // crashed.
    const spent = claims.filter((each) => each.attempts > attempts)
    const deferred = claims.filter(
      (each) => each.attempts <= attempts && !suspects.admit(each, each.attempts === attempts),
    )
    try {
      if (deferred.length > 0) await jobs.release(deferred, SUSPECT_DELAY_MS)
      for (const each of spent) await markDead({ ...each, attempts: each.attempts - 1 }, CRASHED)
    } catch (err) {
      // The crashed jobs come back when their leases end. The other jobs must still run, since their attempts are
      // already counted.
      context.log.warn(`${name} cannot set crashed jobs aside: ${messageOf(err)}`, { component: name, err })
    }
    return claims.filter((each) => each.attempts <= attempts && !deferred.includes(each))
  }

  /** A claim that was slow to answer may have used up its lease, as far as this process can tell. */
  async function withFreshLeases(claims: JobClaim[]): Promise<JobClaim[]> {
    if (!claims[0] || performance.now() - claims[0].renewedAt < lease / 3) return claims
    // If the renewal fails, the jobs still run, since their attempts are already counted. Their signals abort when the
    // lease runs out.
    const lost = await jobs.renew(claims, lease).catch((): JobClaim[] => [])
    return claims.filter((each) => !lost.includes(each))
  }

  async function release(claims: JobClaim[]): Promise<void> {
    // A row that an unfinished checkpoint has locked would hold up the release of the others. That job comes back when
    // its lease ends.
    const unlocked = claims.filter(({ isLocked }) => !isLocked)
    const spent = isStoppingForFailure(context) ? unlocked.filter((each) => each.mayHaveCausedStop) : []
    const free = unlocked.filter((each) => !spent.includes(each))
    if (spent.length > 0) await jobs.releaseCrashed(spent)
    if (free.length > 0) await jobs.release(free)
  }

  async function markDead(dead: JobClaim, error: unknown): Promise<void> {
    if (!(await jobs.fail(dead, error, undefined))) return
    notifier.notify(JOB_ENDED_CHANNEL)
    context.log.error(`${name} job ${dead.id} is dead: ${storableMessage(error)}`, { component: name, job: dead.id })
  }

  async function run(job: JobClaim): Promise<void> {
    const current = new JobRun(job, { jobs, checkpoints, steps, leaseMs: lease, context })
    job.mayHaveCausedStop = true
    running.set(job, current)
    runs.add(current)
    try {
      const result = await handleInTime(current)
      if (current.interruption) throw current.interruption.error
      keepResult(job, result)
    } catch (error) {
      // A cancellation is no failure. The database refuses to complete such a job.
      if (!job.isCancelled) throw current.interruption?.error ?? error
    } finally {
      current.end()
      timeouts.forget(current)
      running.delete(job)
      runs.delete(current)
      suspects.leave(job)
    }
  }

  /**
   * Runs the handler under the timeout. A handler that has timed out may run on, but it loses its slot, and its
   * checkpoints and steps are refused.
   */
  function handleInTime(current: JobRun<Tx>): Promise<unknown> {
    return new Promise((resolve, reject) => {
      timeouts.watch(current, () => {
        const message = `Job ${current.id} made no progress for ${formatDuration(timeoutMs)}. Add checkpoints, or raise the worker's timeout.`
        reject(current.interrupt(new LameduckError('LAMEDUCK_JOB_TIMED_OUT', message)))
      })
      const handling = (async () => handle(current))()
      const settle = () => {
        const openSteps = current.afterHandler()
        if (openSteps) openSteps.then(() => handling).then(resolve, reject)
        else handling.then(resolve, reject)
      }
      handling.then(settle, settle)
    })
  }

  function isFinal(error: unknown): boolean {
    if (error instanceof LameduckError && HANDLER_FAULTS.includes(error.code)) return true
    try {
      // Only true counts: the promise of an async function would otherwise kill every job in an outage.
      return isPermanent(error) === true
    } catch (err) {
      context.log.warn(`${name}'s isPermanent threw, so the job is retried: ${messageOf(err)}`, {
        component: name,
        err,
      })
      return false
    }
  }

  /**
   * The work is done, so a result that cannot be stored must not make the job run again. The job's status gives the
   * reason instead.
   */
  function keepResult(job: JobClaim, result: unknown): void {
    try {
      job.result = encode('result', result)
    } catch (err) {
      job.resultError = storableMessage(err)
      context.log.warn(`${name} job ${job.id} is done, with no result: ${job.resultError}`, {
        component: name,
        job: job.id,
      })
    }
  }

  const component = pollingConsumer<JobClaim>({
    name,
    concurrency: options.concurrency ?? 10,
    batchSize: MAX_CLAIM_JOBS,
    neverAhead: true,
    noun: 'job',
    async receive({ max, wait }) {
      const { stopping } = context
      for (const until = performance.now() + wait; !stopping.aborted && performance.now() < until; ) {
        const claims = await notifier.pollOrWait(name, stopping, () => claim(max), pollMs)
        if (claims?.length) return claims
      }
      return []
    },
    handle: run,
    async acknowledge(claims) {
      const lost = await jobs.complete(claims)
      notifier.notify(JOB_ENDED_CHANNEL)
      for (const { id } of lost.filter(({ isCancelled }) => !isCancelled)) {
        context.log.warn(`${name} job ${id} was not completed here: its lease had run out`, {
          component: name,
          job: id,
        })
      }
    },
    release,
    reject(job, error) {
      if (isFinal(error) || job.attempts >= attempts) return markDead(job, error)
      return jobs.fail(job, error, Math.round(backoff(job.attempts, retryDelay, Math.max(HOUR_MS, retryDelay))))
    },
    lease: {
      duration: () => lease,
      async renew(claims) {
        for (const lost of await jobs.renew(claims, lease)) running.get(lost)?.lose()
      },
    },
    idOf: ({ id }) => id,
  })

  return {
    ...component,
    attach(given) {
      context = given
      suspects = CrashSuspects.of(context)
      const { aborting } = context
      aborting.addEventListener('abort', () => {
        for (const each of running.values()) each.interrupt(aborting.reason)
      })
      component.attach?.(context)
    },
  }
}
