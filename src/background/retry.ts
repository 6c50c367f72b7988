import { type Duration, formatDuration, parseDuration } from '../lifecycle/duration.js'
import { invalidOption, LameduckError, refuseUnknownOptions } from '../lifecycle/errors.js'
import { timeLeftOn } from '../lifecycle/time-left.js'
import { pause } from '../lifecycle/wait.js'
import { backoff } from './backoff.js'

export interface RetryOptions {
  /**
   * Ends the retries, and aborts the attempt. A loop gives `stopping` and a request gives `aborting`; either also
   * tells how much time is left.
   */
  signal?: AbortSignal
  /** In all. Default: 5. `Infinity` goes on until `signal` aborts. */
  attempts?: number
  /** The longest first pause, which then doubles. Default: 100 ms. */
  delay?: Duration
  /** Default: 10 s. */
  maxDelay?: Duration
  /** Aborts each attempt's signal after this long. During a stop, no attempt starts with less time left. */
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
 * With no `timeout`, an attempt is expected to take as long as the slowest so far.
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
  if (timeout !== undefined && timeout > timeLeftOn(signal)) throw noTimeLeft(timeout)
  let slowest = 0
  for (let attempt = 1; ; attempt++) {
    const began = performance.now()
    try {
      return await attemptOnce((attemptSignal) => run({ attempt, signal: attemptSignal }), signal, timeout)
    } catch (error) {
      signal?.throwIfAborted()
      slowest = Math.max(slowest, performance.now() - began)
      const fitsAfter = (wait: number) => wait + (timeout ?? slowest) <= timeLeftOn(signal)
      const wait = backoff(attempt, delay, maxDelay)
      if (attempt >= attempts || !retryIf(error)) throw error
      if (!fitsAfter(wait)) throw noTimeLeft(timeout ?? slowest, error)
      await pause(wait, signal)
      signal?.throwIfAborted()
      // The stop may have begun during the pause.
      if (!fitsAfter(0)) throw noTimeLeft(timeout ?? slowest, error)
    }
  }
}

function noTimeLeft(needed: number, cause?: unknown): LameduckError {
  const message = `The service is stopping, and an attempt of up to ${formatDuration(needed)} no longer fits.`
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
