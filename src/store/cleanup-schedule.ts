const DEFAULT_WRITES_BETWEEN_RUNS = 200
const MAX_PAUSE_MS = 60_000

/**
 * Decides when a table is cleaned up: after a number of writes, or at the first write after a minute. Writers do the
 * cleaning themselves, so the store needs no timer or component for it.
 */
export class CleanupSchedule {
  readonly #writesBetweenRuns: number
  #writes = 0
  #lastRunAt = Number.NEGATIVE_INFINITY

  constructor(writesBetweenRuns = DEFAULT_WRITES_BETWEEN_RUNS) {
    this.#writesBetweenRuns = writesBetweenRuns
  }

  /**
   * Counts new writes. If a clean-up is due, the caller must run it, and gets the number of writes since the last one.
   * No clean-up is due within `minPauseMs` of the last one.
   */
  countWrites(count: number, minPauseMs = 0): number | undefined {
    const writes = this.#writes + count
    const now = performance.now()
    const pauseMs = now - this.#lastRunAt
    const isDue = pauseMs >= minPauseMs && (writes >= this.#writesBetweenRuns || pauseMs >= MAX_PAUSE_MS)
    this.#writes = isDue ? 0 : writes
    if (!isDue) return undefined
    this.#lastRunAt = now
    return writes
  }
}
