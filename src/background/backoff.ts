import { formatDuration } from '../common/duration.js'
import { messageOf } from '../common/errors.js'
import { pause } from '../common/wait.js'
import type { Log } from '../lifecycle/log.js'

const FIRST_OUTAGE_PAUSE_MS = 200

/**
 * Returns the pause before the next try, which doubles with each failure from `firstMs` up to `maxMs`. Half of the
 * pause is random, so that replicas that failed together do not retry together.
 */
export function backoff(failures: number, firstMs: number, maxMs: number): number {
  const ceiling = Math.min(firstMs * 2 ** Math.max(failures - 1, 0), maxMs)
  return (ceiling / 2) * (1 + Math.random())
}

/** Paces and logs the attempts to reach a broker or a database that is down. */
export class Outage {
  readonly #name: string
  readonly #log: Log
  readonly #maxPauseMs: number
  #failures = 0

  constructor(name: string, log: Log, maxPauseMs = 10_000) {
    this.#name = name
    this.#log = log
    this.#maxPauseMs = maxPauseMs
  }

  /** Logs the failure. Resolves when it is time to try again, or when `signal` aborts. */
  failed(action: string, err: unknown, signal: AbortSignal): Promise<void> {
    const wait = backoff(++this.#failures, FIRST_OUTAGE_PAUSE_MS, this.#maxPauseMs)
    const next = signal.aborted ? '' : `; trying again in ${formatDuration(wait)}`
    this.#log.warn(`${this.#name} cannot ${action}: ${messageOf(err)}${next}`, { component: this.#name, err })
    return pause(wait, signal)
  }

  over(): void {
    if (this.#failures > 0) this.#log.info(`${this.#name} has recovered`, { component: this.#name })
    this.#failures = 0
  }
}
