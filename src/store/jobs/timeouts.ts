import { MAX_TIMER_MS } from '../../common/duration.js'

interface Watched {
  /** When it last made progress, by `performance.now()`. */
  readonly progressedAt: number
}

/** Finds the runs of one worker that have made no progress for too long. One timer serves them all, since most are short. */
export class Timeouts<Run extends Watched> {
  readonly #timeoutMs: number
  readonly #expiries = new Map<Run, () => void>()
  #timer: NodeJS.Timeout | undefined

  constructor(timeoutMs: number) {
    this.#timeoutMs = timeoutMs
  }

  watch(run: Run, expire: () => void): void {
    this.#expiries.set(run, expire)
    if (!this.#timer) this.#lookIn(this.#timeoutMs)
  }

  forget(run: Run): void {
    this.#expiries.delete(run)
  }

  #lookIn(ms: number): void {
    this.#timer = setTimeout(() => this.#look(), Math.min(ms, MAX_TIMER_MS)).unref()
  }

  #look(): void {
    this.#timer = undefined
    const now = performance.now()
    let soonestMs = this.#timeoutMs
    for (const [run, expire] of this.#expiries) {
      const leftMs = run.progressedAt + this.#timeoutMs - now
      if (leftMs > 0) soonestMs = Math.min(soonestMs, leftMs)
      else if (this.#expiries.delete(run)) expire()
    }
    if (this.#expiries.size > 0) this.#lookIn(soonestMs)
  }
}
