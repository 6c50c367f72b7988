/** The rate of requests is judged on the current window and the one before it. */
const WINDOW_MS = 15_000
/** A shorter silence could be a pause in a router, or one retransmission. */
const MIN_QUIET_MS = 500
/** A silence must last this many mean gaps. Random arrivals leave such a gap about twice in a billion. */
const MEAN_GAP_FACTOR = 20
/** A silence must also last this many times the longest gap, since bursts have a small mean gap and long pauses. */
const MAX_GAP_FACTOR = 3

interface ArrivalWindow {
  first: number
  count: number
  longestGap: number
}

/** Follows request arrivals in constant memory, to tell a router that has moved on from a gap between requests. */
export class TrafficMonitor {
  lastArrival = Number.NEGATIVE_INFINITY
  #current: ArrivalWindow = { first: Number.NEGATIVE_INFINITY, count: 0, longestGap: 0 }
  #previous = this.#current

  arrived(now: number): void {
    if (now - this.#current.first > WINDOW_MS) {
      this.#previous = this.#current
      this.#current = { first: now, count: 0, longestGap: 0 }
    }
    const window = this.#current
    const gap = now - this.lastArrival
    if (gap > window.longestGap && this.#previous.count + window.count > 0) window.longestGap = gap
    window.count++
    this.lastArrival = now
  }

  get hasArrived(): boolean {
    return this.lastArrival > Number.NEGATIVE_INFINITY
  }

  /**
   * Whether the silence up to `now` is too long to be chance. A silence of `maxQuietMs` always is. Silence from
   * before `signalledAt` does not count, since the router had no reason to stay away then. The exception is a service
   * that had no request for two windows before the signal, which is quiet at once.
   */
  isQuiet(now: number, maxQuietMs: number, signalledAt: number): boolean {
    if (signalledAt - this.lastArrival > 2 * WINDOW_MS) return true
    const current = this.#current
    const previous = this.#previous
    const silence = now - Math.max(this.lastArrival, signalledAt)
    if (silence >= maxQuietMs) return true
    const meanGap = (now - (previous.count > 0 ? previous : current).first) / (previous.count + current.count)
    const longestGap = Math.max(previous.longestGap, current.longestGap)
    return silence >= Math.max(MIN_QUIET_MS, MEAN_GAP_FACTOR * meanGap, MAX_GAP_FACTOR * longestGap)
  }
}
