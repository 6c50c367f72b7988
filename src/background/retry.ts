import { type Duration, parseDuration } from '../common/duration.js'
import { invalidOption, LameduckError, refuseUnknownOptions } from '../common/errors.js'
import { pause } from '../common/wait.js'
import { attachTimeLeft, timeLeftOn } from '../lifecycle/time-left.js'
import { backoff } from './backoff.js'

export interface RetryOptions {
  /**
   * Ends the retries, and aborts the current attempt. Give `stopping` in a loop, and `aborting` in a request. Both
   * signals also tell `retry` how much time is left, even through `AbortSignal.any`.
   */
  signal?: AbortSignal
  /** The number of attempts, including the first. With `Infinity`, attempts go on until `signal` aborts. Default: 5. */
  attempts?: number
  /** The longest pause after the first failure. The pause doubles with each further failure. Default: 100 ms. */
  delay?: Duration
  /** The longest pause between two attempts. Default: 10 s, or `delay` if that is longer. */
  maxDelay?: Duration
  /** Aborts each attempt's signal after this long. */
  timeout?: Duration
  /** Returns false for an error that is final. Default: every error is retried. */
  retryIf?(error: unknown): boolean
}

export interface Attempt {
  /** The number of this attempt, from 1. */
  attempt: number
  /** Aborts at the `timeout`, and when the `signal` of the options aborts. */
  signal: AbortSignal
}

/**
 * Calls `run` until it succeeds, with backoff and jitter. Rejects with the last error, with the signal's reason, or
 * with `LAMEDUCK_NO_TIME_LEFT`. The first attempt is made however little time is left. A later attempt is made only if
 * the time left covers its pause and the duration of the quickest attempt so far.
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

/**
 * Links the signals by hand, because each call of `AbortSignal.any` leaks a little memory on a long-lived signal:
 * https://github.com/nodejs/node/issues/55351
 */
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
