/** This is above the 1.5 s of work that Confluent's client aims to keep in its cache. */
const WINDOW_MS = 2000

/**
 * Confluent's client sees a rebalance only when it polls, and polls only when its cache is empty. So all that one poll
 * brings shares one turn. A batch that ends early makes the client drop the rest of that partition, and fetch it again.
 */
export class PollWindows {
  readonly #concurrency: number
  #window = 0
  #endsAt: number | undefined
  /** The partitions that a turn did not reach, each with the first turn that it missed. */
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

  /** Says whether a batch may start. Each poll may bring the partitions in the same order, so some must yield to others. */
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
      // Those partitions have not come again, so they have gone to another member.
      this.#missed.clear()
    }
    this.#yieldingSince = undefined
    this.#missed.delete(partition)
    this.#endsAt ??= now + WINDOW_MS
    return true
  }
}
