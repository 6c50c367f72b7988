/** A window is longer than the 1.5 s of work that Confluent's client aims to keep in its cache. */
const WINDOW_MS = 2000

/**
 * Confluent's client sees a rebalance only when it polls, and polls only when its cache is empty. So the messages of
 * one poll may start only within one window of time. When a batch ends early, the client drops the rest of that
 * partition from its cache, and fetches those messages again.
 */
export class PollWindows {
  readonly #concurrency: number
  #window = 0
  #endsAt: number | undefined
  /** Maps each partition that a window did not reach to the first window that it missed. */
  readonly #missed = new Map<string, number>()
  #yieldingSince: number | undefined

  constructor(concurrency: number) {
    this.#concurrency = concurrency
  }

  polled(): void {
    this.#window++
    this.#endsAt = undefined
  }

  get isOver(): boolean {
    return this.#endsAt !== undefined && performance.now() > this.#endsAt
  }

  /**
   * Returns whether a batch may start. Every poll may bring the partitions in the same order, so a partition yields to
   * those that have waited longer.
   */
  admit(partition: string): boolean {
    const now = performance.now()
    const since = this.#missed.get(partition) ?? this.#window
    if (this.isOver) {
      this.#missed.set(partition, since)
      return false
    }
    if ([...this.#missed.values()].filter((other) => other < since).length >= this.#concurrency) {
      this.#yieldingSince ??= now
      if (now - this.#yieldingSince < WINDOW_MS) return false
      // The waiting partitions have not come again for a whole window, so they have gone to another member.
      this.#missed.clear()
    }
    this.#yieldingSince = undefined
    this.#missed.delete(partition)
    this.#endsAt ??= now + WINDOW_MS
    return true
  }
}
