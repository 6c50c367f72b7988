import { pause } from '../common/wait.js'

const FAILURES_BEFORE_PAUSE = 10
const MIN_PAUSE_MS = 50
const MAX_PAUSE_MS = 1000
/** The pause grows by this factor each time that every slot has failed once more. */
const PAUSE_GROWTH = 1.1
/** Failures that are further apart than this time are not a hot loop, so the count starts again. */
const RESET_AFTER_MS = 5000
/** A failed message that takes this long to come again is already paced by its queue's retry policy. */
const MIN_REDELIVERY_DELAY_MS = 400
const MAX_REMEMBERED_IDS = 10_000

/**
 * Slows a consumer while nothing succeeds, as when its database is down. A run of bad messages looks like an outage
 * until a good message is reached, so the pause grows slowly, and one success ends the pause of every slot.
 */
export class FailureThrottle {
  readonly #slots: number
  readonly #stopping: AbortSignal
  /** Maps a message's id to the time of its last failure, with the oldest failure first. */
  readonly #failedAt = new Map<string, number>()
  readonly #pauses = new Set<AbortController>()
  #lastFailureAt = 0
  #failuresInARow = 0

  constructor(slots: number, stopping: AbortSignal) {
    this.#slots = slots
    this.#stopping = stopping
    stopping.addEventListener('abort', () => this.#endPauses())
  }

  get failuresInARow(): number {
    return this.#failuresInARow
  }

  succeeded(): void {
    if (this.#failuresInARow === 0) return
    this.#failuresInARow = 0
    this.#endPauses()
  }

  /**
   * Resolves when the slot may take another message. `isRetry` says that the caller has already delayed this message.
   */
  async failed(id: string | undefined, isRetry = false): Promise<void> {
    const now = performance.now()
    if (now - this.#lastFailureAt > RESET_AFTER_MS) this.#failuresInARow = 0
    this.#lastFailureAt = now
    // A message that fails again is no evidence of an outage, and many such messages must not keep the throttle on.
    const isRepeat = isRetry || (id !== undefined && this.#remember(id, now) >= MIN_REDELIVERY_DELAY_MS)
    if (!isRepeat || this.#failuresInARow <= FAILURES_BEFORE_PAUSE) this.#failuresInARow++
    if (this.#failuresInARow <= FAILURES_BEFORE_PAUSE || this.#stopping.aborted) return
    const rounds = isRepeat ? 0 : (this.#failuresInARow - FAILURES_BEFORE_PAUSE) / this.#slots
    const early = new AbortController()
    this.#pauses.add(early)
    await pause(Math.min(MIN_PAUSE_MS * PAUSE_GROWTH ** rounds, MAX_PAUSE_MS), early.signal)
    this.#pauses.delete(early)
  }

  /** Returns the milliseconds since the message last failed, or 0 if it has not. */
  #remember(id: string, now: number): number {
    const before = this.#failedAt.get(id) ?? now
    this.#failedAt.delete(id)
    this.#failedAt.set(id, now)
    if (this.#failedAt.size > MAX_REMEMBERED_IDS) this.#failedAt.delete(this.#failedAt.keys().next().value as string)
    return now - before
  }

  #endPauses(): void {
    for (const early of this.#pauses) early.abort()
  }
}
