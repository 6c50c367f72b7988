import { type Duration, parseDuration } from '../common/duration.js'
import { invalidOption, LameduckError, refuseUnknownOptions } from '../common/errors.js'
import { pause } from '../common/wait.js'
import { attachTimeLeft, timeLeftOn } from '../lifecycle/time-left.js'
import { backoff } from './backoff.js'

export interface RetryOptions {
  /**
   * Ends the retries, and aborts the attempt. A loop gives `stopping` and a request gives `aborting`; either also
   * tells how much time is left, even through `AbortSignal.any`.
   */
  signal?: AbortSignal
  /** In all. Default: 5. `Infinity` goes on until `signal` aborts. */
  attempts?: number
  /** The longest first pause, which then doubles. Default: 100 ms. */
  delay?: Duration
  /** Default: 10 s. */
  maxDelay?: Duration
  /** Aborts each attempt's signal after this long. */
  timeout?: Duration
  /** Default: every error is retried. */
  retryIf?(error: unknown): boolean
}

export interface Attempt {
  /** Counts from 1. */
  attempt: number
  signal: AbortSignal
}

/**
 * Calls `run` until it succeeds, with backoff and jitter. Rejects with the last error, with the signal's reason,
 * or with `LAMEDUCK_NO_TIME_LEFT`.
 * The first attempt is made however little time is left. A later one is made if its pause fits, and after it an attempt
 * as quick as the quickest so far.
 *
 * @example
 * await retry(({ signal }) => charge(order, { signal }), { signal: life.aborting, timeout: '2s' })
 */
export async function retry<Result>(
  run: (attempt: Attempt) => Result | PromiseLike<Result>,
  options: RetryOptions = {},
): Promise<Result> {
  refuseUnknownOptions('retry', options, ['signal', 'attempts', 'delay', 'maxDelay', 'timeout', 'retryIf'])
  const { signal, attempts = 5, retryIf = () => true } = options
  if (!(attempts >= 1)) throw invalidOption(`attempts is ${attempts}. Give 1 or more.`)
  const delay = parseDuration(options.delay ?? 100, 'delay')
  const maxDelay = parseDuration(options.maxDelay ?? Math.max(delay, 10_000), 'maxDelay')
  const timeout = options.timeout === undefined ? undefined : parseDuration(options.timeout, 'timeout')

  signal?.throwIfAborted()
  let quickest: number | undefined
  for (let attempt = 1; ; attempt++) {
    const began = performance.now()
    let attemptSignal: AbortSignal | undefined
    try {
      const runWith = (given: AbortSignal) => {
        attemptSignal = given
        return run({ attempt, signal: given })
      }
      return await attemptOnce(runWith, signal, timeout)
    } catch (error) {
      signal?.throwIfAborted()
      // An attempt that timed out says nothing of how long the call takes when it works.
      if (!attemptSignal?.aborted) quickest = Math.min(quickest ?? Number.POSITIVE_INFINITY, performance.now() - began)
      const fitsAfter = (wait: number) => wait + (quickest ?? 0) < timeLeftOn(signal)
      const wait = backoff(attempt, delay, maxDelay)
      if (attempt >= attempts || !retryIf(error)) throw error
      if (!fitsAfter(wait)) throw noTimeLeft(error)
      await pause(wait, signal)
      signal?.throwIfAborted()
      // The stop may have begun during the pause.
      if (!fitsAfter(0)) throw noTimeLeft(error)
    }
  }
}

function noTimeLeft(cause: unknown): LameduckError {
  const message = 'The service is stopping, and another attempt no longer fits in the time left.'
  return new LameduckError('LAMEDUCK_NO_TIME_LEFT', message, { cause })
}

/** Not AbortSignal.any: on Node 20 it leaks a little on a long-lived signal at every call. */
async function attemptOnce<Result>(
  run: (signal: AbortSignal) => Result | PromiseLike<Result>,
  outer: AbortSignal | undefined,
  timeout: number | undefined,
): Promise<Result> {
  if (outer && timeout === undefined) return run(outer)
  const controller = new AbortController()
  // A retry inside this attempt keeps the same deadline.
  attachTimeLeft(controller.signal, () => timeLeftOn(outer))
  const passOn = () => controller.abort(outer?.reason)
  const expire = () => controller.abort(new DOMException('The attempt timed out', 'TimeoutError'))
  const timer = timeout === undefined ? undefined : setTimeout(expire, timeout)
  outer?.addEventListener('abort', passOn)
  try {
    return await run(controller.signal)
  } finally {
    clearTimeout(timer)
    outer?.removeEventListener('abort', passOn)
  }
}
