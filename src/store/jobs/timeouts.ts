import { MAX_TIMER_MS } from '../../common/duration.js'

interface TimedRun {
  /** When the run last made progress, by `performance.now()`. */
  readonly progressedAt: number
}

/**
 * Finds the runs of one worker that have made no progress for too long. One timer serves all runs, since most runs are
 * short.
 */
export class Timeouts<Watched extends TimedRun> {
  readonly #timeoutMs: number
  readonly #expiries = new Map<Watched, () => void>()
  #timer: NodeJS.Timeout | undefined

  constructor(timeoutMs: number) {
    this.#timeoutMs = timeoutMs
  }

  watch(run: Watched, expire: () => void): void {
    this.#expiries.set(run, expire)
    if (!this.#timer) this.#checkIn(this.#timeoutMs)
  }

  forget(run: Watched): void {
    this.#expiries.delete(run)
  }

  #checkIn(ms: number): void {
    this.#timer = setTimeout(() => this.#expireOverdue(), Math.min(ms, MAX_TIMER_MS)).unref()
  }

  #expireOverdue(): void {
    this.#timer = undefined
    const now = performance.now()
    let soonestMs = this.#timeoutMs
    for (const [run, expire] of this.#expiries) {
      const leftMs = run.progressedAt + this.#timeoutMs - now
      if (leftMs > 0) soonestMs = Math.min(soonestMs, leftMs)
      else if (this.#expiries.delete(run)) expire()
    }
    if (this.#expiries.size > 0) this.#checkIn(soonestMs)
  }
}
