import { backoff } from '../../background/backoff.js'
import { pollingConsumer } from '../../background/consumer.js'
import { isStoppingForFailure } from '../../background/stop-context.js'
import { type Duration, formatDuration, parseDuration } from '../../common/duration.js'
import {
  invalidOption,
  LameduckError,
  messageOf,
  refuseUnknownOptions,
  requireCount,
  requireFunctions,
} from '../../common/errors.js'
import type { Component, ComponentContext } from '../../lifecycle/component.js'
import type { Doorbell } from '../doorbell.js'
import { encode, requireName, storableMessage } from '../values.js'
import type { Checkpoints } from './checkpoints.js'
import { CRASHED } from './claim-statement.js'
import type { Claim, Jobs } from './jobs.js'
import { HANDLER_FAULTS, Run } from './run.js'
import type { StepResults } from './step-results.js'
import { Suspects } from './suspects.js'
import { Timeouts } from './timeouts.js'
import { JOB_ENDED_CHANNEL } from './waiters.js'

export interface WorkerOptions {
  /** Jobs that run at once in this process. Default: 10. */
  concurrency?: number
  /** Failures and crashes in a row, with no progress between, after which a job is dead. Default: 20. */
  attempts?: number
  /** A killed worker's job waits this long. Keep it above your longest blocked event loop. Default: 10 s. */
  lease?: Duration
  /** The longest pause after the first failure, which then doubles up to an hour. Default: 1 s. */
  retryDelay?: Duration
  /** A run fails once it has gone this long without a new checkpoint or step. It may be `Infinity`. Default: 1 hour. */
  timeout?: Duration
  /** True if another attempt would fail the same way. The job is then dead at once. Default: every error is retried. */
  isPermanent?(error: unknown): boolean
}

export interface WorkerParts<Tx> {
  readonly jobs: Jobs<Tx>
  readonly checkpoints: Checkpoints<Tx>
  readonly steps: StepResults<Tx>
  readonly doorbell: Doorbell
  /** The runs of all the store's workers in this process, so that a cancellation reaches them at once. */
  readonly runs: Set<Run<Tx>>
  readonly pollMs?: number
}

const OPTIONS = ['concurrency', 'attempts', 'lease', 'retryDelay', 'timeout', 'isPermanent']
const HOUR_MS = 3_600_000
/** A worker with more free slots claims in several statements, so that some jobs run while the database finds the rest. */
const MAX_BATCH = 1000
const MIN_LEASE_MS = 500
/** How long a suspect waits while another one runs. */
const SUSPECT_DELAY_MS = 500

function settingsOf(options: WorkerOptions) {
  refuseUnknownOptions('worker', options, OPTIONS)
  const { timeout = HOUR_MS, isPermanent = () => false } = options
  requireFunctions('worker', { isPermanent })
  const lease = Math.round(parseDuration(options.lease ?? 10_000, 'lease'))
  if (lease < MIN_LEASE_MS) throw invalidOption(`lease is ${formatDuration(lease)}. Give at least ${MIN_LEASE_MS}ms.`)
  const timeoutMs = timeout === Number.POSITIVE_INFINITY ? timeout : parseDuration(timeout, 'timeout')
  if (timeoutMs === 0) throw invalidOption('timeout is 0. For no limit, give Infinity.')
  return {
    attempts: requireCount('attempts', options.attempts ?? 20),
    retryDelay: parseDuration(options.retryDelay ?? 1000, 'retryDelay'),
    lease,
    timeoutMs,
    isPermanent,
  }
}

export function worker<Tx>(
  { jobs, checkpoints, steps, doorbell, runs, pollMs }: WorkerParts<Tx>,
  name: string,
  handle: (job: Run<Tx>) => unknown,
  options: WorkerOptions,
): Component {
  const { attempts, retryDelay, lease, timeoutMs, isPermanent } = settingsOf(options)
  requireName('job name', name)
  requireFunctions('worker', { handle })
  const timeouts = new Timeouts<Run<Tx>>(timeoutMs)
  const running = new Map<Claim, Run<Tx>>()
  let context: ComponentContext
  let suspects: Suspects

  async function claim(max: number): Promise<Claim[] | undefined> {
    const claims = await withFreshLeases(await jobs.claim(name, max, lease))
    if (claims.length === 0) return undefined
    // Every try that ends in an error is judged at once, so these have crashed.
    const spent = claims.filter((each) => each.attempts > attempts)
    const deferred = claims.filter(
      (each) => each.attempts <= attempts && !suspects.admit(each, each.attempts === attempts),
    )
    try {
      if (deferred.length > 0) await jobs.release(deferred, SUSPECT_DELAY_MS)
      for (const each of spent) await markDead({ ...each, attempts: each.attempts - 1 }, CRASHED)
    } catch (err) {
      // Those come back when their leases end. The others must still run, since their attempts are counted.
      context.log.warn(`${name} cannot set crashed jobs aside: ${messageOf(err)}`, { component: name, err })
    }
    return claims.filter((each) => each.attempts <= attempts && !deferred.includes(each))
  }

  /** A claim that was slow to answer may have used up its lease, as far as this process can tell. */
  async function withFreshLeases(claims: Claim[]): Promise<Claim[]> {
    if (!claims[0] || performance.now() - claims[0].renewedAt < lease / 3) return claims
    // If this fails they still run, since their attempts are counted, and their signals abort by the clock.
    const lost = await jobs.renew(claims, lease).catch((): Claim[] => [])
    return claims.filter((each) => !lost.includes(each))
  }

  async function release(claims: Claim[]): Promise<void> {
    // A row that a cut checkpoint has locked would hold up the others. It comes back when its lease ends.
    const unlocked = claims.filter(({ isLocked }) => !isLocked)
    const spent = isStoppingForFailure(context) ? unlocked.filter((each) => each.mayHaveCausedStop) : []
    const free = unlocked.filter((each) => !spent.includes(each))
    if (spent.length > 0) await jobs.releaseCrashed(spent)
    if (free.length > 0) await jobs.release(free)
  }

  async function markDead(dead: Claim, error: unknown): Promise<void> {
    if (!(await jobs.fail(dead, error, undefined))) return
    doorbell.ring(JOB_ENDED_CHANNEL)
    context.log.error(`${name} job ${dead.id} is dead: ${storableMessage(error)}`, { component: name, job: dead.id })
  }

  async function run(job: Claim): Promise<void> {
    const current = new Run(job, { jobs, checkpoints, steps, leaseMs: lease, context })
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

  /** A handler that has timed out may run on, but it has lost its slot, and its checkpoints and steps are refused. */
  function handleInTime(current: Run<Tx>): Promise<unknown> {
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

  /** The work is done, so a result that cannot be stored must not make it run again. Its readers get the reason. */
  function keepResult(job: Claim, result: unknown): void {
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

  const component = pollingConsumer<Claim>({
    name,
    concurrency: options.concurrency ?? 10,
    batchSize: MAX_BATCH,
    neverAhead: true,
    noun: 'job',
    async receive({ max, wait }) {
      const { stopping } = context
      for (const until = performance.now() + wait; !stopping.aborted && performance.now() < until; ) {
        const claims = await doorbell.lookThenWait(name, stopping, () => claim(max), pollMs)
        if (claims?.length) return claims
      }
      return []
    },
    handle: run,
    async acknowledge(claims) {
      const lost = await jobs.complete(claims)
      doorbell.ring(JOB_ENDED_CHANNEL)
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
      suspects = Suspects.of(context)
      const { aborting } = context
      aborting.addEventListener('abort', () => {
        for (const each of running.values()) each.interrupt(aborting.reason)
      })
      component.attach?.(context)
    },
  }
}
