import { inspect } from 'node:util'
import { type Duration, formatDuration, MAX_TIMER_MS, parseDurationOrInfinity } from '../../common/duration.js'
import { LameduckError, refuseUnknownOptions } from '../../common/errors.js'
import type { WorkNotifier } from '../work-notifier.js'
import { hasEnded, type JobRecords, type JobStatus } from './records.js'

export interface WaitOptions {
  /** If this signal aborts, the wait rejects with the signal's reason. The job goes on. */
  signal?: AbortSignal | undefined
  /** After this long, the wait rejects with `LAMEDUCK_WAIT_TIMED_OUT`. The job goes on. Default: no limit. */
  timeout?: Duration | undefined
}

/**
 * This channel is notified when this process has ended a job. Other channels are job names, which cannot contain a NUL.
 */
export const JOB_ENDED_CHANNEL = '\0ended'

interface Waiter {
  readonly id: string
  resolve(status: JobStatus): void
  reject(error: unknown): void
}

/** Serves the callers of `waitForJob`. However many callers wait, the database gets one poll at a time. */
export class Waiters<Tx> {
  readonly #records: JobRecords<Tx>
  readonly #notifier: WorkNotifier
  readonly #waiting = new Set<Waiter>()
  #isPolling = false

  constructor(records: JobRecords<Tx>, notifier: WorkNotifier) {
    this.#records = records
    this.#notifier = notifier
  }

  async waitFor(id: string, options: WaitOptions): Promise<JobStatus> {
    refuseUnknownOptions('waitForJob', options, ['signal', 'timeout'])
    const { signal, timeout = Number.POSITIVE_INFINITY } = options
    const timeoutMs = parseDurationOrInfinity(timeout, 'timeout')
    signal?.throwIfAborted()

    let waiter!: Waiter
    const outcome = new Promise<JobStatus>((resolve, reject) => {
      waiter = { id, resolve, reject }
    })
    const abort = () => waiter.reject(signal?.reason)
    const timeOut = () => {
      const message = `Job ${id} has not ended within ${formatDuration(timeoutMs)}. It goes on, so wait for it again.`
      waiter.reject(new LameduckError('LAMEDUCK_WAIT_TIMED_OUT', message))
    }
    const timer = timeoutMs <= MAX_TIMER_MS ? setTimeout(timeOut, timeoutMs) : undefined
    signal?.addEventListener('abort', abort)
    // Each caller makes the first query itself, so that a forbidden call inside a transaction's callback fails no other
    // waiter.
    const first = this.#status(id)
    let hasLeft = false
    first.then((status) => (hasEnded(status) ? waiter.resolve(status) : hasLeft || this.#add(waiter)), waiter.reject)
    try {
      return await outcome
    } finally {
      hasLeft = true
      this.#waiting.delete(waiter)
      clearTimeout(timer)
      signal?.removeEventListener('abort', abort)
    }
  }

  #add(waiter: Waiter): void {
    this.#waiting.add(waiter)
    if (!this.#isPolling) void this.#poll()
  }

  async #poll(): Promise<void> {
    this.#isPolling = true
    const never = new AbortController().signal
    while (this.#waiting.size > 0) await this.#notifier.pollOrWait(JOB_ENDED_CHANNEL, never, () => this.#answerEnded())
    this.#isPolling = false
  }

  /**
   * Answers the waiters whose jobs have ended. Resolves to true once nobody waits, so that no timer outlives the last
   * caller.
   */
  async #answerEnded(): Promise<true | undefined> {
    const asked = [...this.#waiting]
    try {
      const unfinished = await this.#records.unfinished([...new Set(asked.map(({ id }) => id))])
      const ended = asked.filter(({ id }) => !unfinished.has(id))
      await Promise.all(ended.map((waiter) => this.#answer(waiter)))
    } catch (error) {
      for (const waiter of asked) if (this.#waiting.delete(waiter)) waiter.reject(error)
    }
    return this.#waiting.size === 0 || undefined
  }

  async #answer(waiter: Waiter): Promise<void> {
    try {
      const status = await this.#status(waiter.id)
      // A dead job may have been retried since the poll.
      if (!hasEnded(status)) return
      waiter.resolve(status)
    } catch (error) {
      waiter.reject(error)
    }
    this.#waiting.delete(waiter)
  }

  async #status(id: string): Promise<JobStatus> {
    const status = await this.#records.status(id)
    if (status) return status
    throw new LameduckError(
      'LAMEDUCK_NO_SUCH_JOB',
      `There is no job ${inspect(id)}. Its transaction has not committed, or it was discarded, or its jobTtl has passed.`,
    )
  }
}
