import { formatDuration } from '../common/duration.js'
import { messageOf } from '../common/errors.js'
import { pause } from '../common/wait.js'
import type { Log } from '../lifecycle/log.js'
import { backoff } from './backoff.js'

/** Paces and logs the attempts to reach something that is down. */
export class Outage {
  readonly #name: string
  readonly #log: Log
  readonly #longestPause: number
  #failures = 0

  constructor(name: string, log: Log, longestPause = 10_000) {
    this.#name = name
    this.#log = log
    this.#longestPause = longestPause
  }

  /** Resolves when it is time to try again, or at `signal`. */
  failed(action: string, err: unknown, signal: AbortSignal): Promise<void> {
    const wait = backoff(++this.#failures, 200, this.#longestPause)
    const next = signal.aborted ? '' : `; trying again in ${formatDuration(wait)}`
    this.#log.warn(`${this.#name} cannot ${action}: ${messageOf(err)}${next}`, { component: this.#name, err })
    return pause(wait, signal)
  }

  over(): void {
    if (this.#failures > 0) this.#log.info(`${this.#name} has recovered`, { component: this.#name })
    this.#failures = 0
  }
}
