import type { Budget } from './budget.js'

/** Nothing is watched before the signal, so a connection gets this long to show that it is in use. */
const FIRST_PROGRESS_WAIT_MS = 1000

/** Returns how long a transfer may move no bytes before it counts as idle, and no longer holds the stop. */
export function idleAfterMs({ gracePeriod }: Budget): number {
  return gracePeriod / 4
}

/** Tells transfers that are moving from those that are idle, by counts of bytes that the caller reads now and then. */
export class TransferProgress<Transfer extends object> {
  readonly #budget: () => Budget
  readonly #seen = new WeakMap<Transfer, { bytes: number; busyUntil: number; hasMoved: boolean }>()

  constructor(context: { readonly budget: Budget }) {
    this.#budget = () => context.budget
  }

  /**
   * Records the transfer's byte count, and returns false if the transfer is idle. A transfer that is seen for the first
   * time counts as busy for a short while. Growth below `minBytes` is taken for heartbeats.
   */
  isBusy(transfer: Transfer, bytes: number, minBytes = 1): boolean {
    const now = performance.now()
    const idleAfter = idleAfterMs(this.#budget())
    const seen = this.#seen.get(transfer)
    if (!seen) {
      this.#seen.set(transfer, { bytes, busyUntil: now + Math.min(FIRST_PROGRESS_WAIT_MS, idleAfter), hasMoved: false })
      return true
    }
    if (bytes - seen.bytes >= minBytes) Object.assign(seen, { bytes, busyUntil: now + idleAfter, hasMoved: true })
    return now < seen.busyUntil
  }

  /** Works like `isBusy`, but returns true only once the transfer's byte count has been seen to grow. */
  isMoving(transfer: Transfer, bytes: number, minBytes = 1): boolean {
    return this.isBusy(transfer, bytes, minBytes) && this.#seen.get(transfer)?.hasMoved === true
  }

  has(transfer: Transfer): boolean {
    return this.#seen.has(transfer)
  }

  /** Records what the caller knows from other evidence: the transfer has just moved, or has long been idle. */
  declare(transfer: Transfer, state: 'moving' | 'idle', bytes: number): void {
    const hasMoved = state === 'moving'
    this.#seen.set(transfer, {
      bytes,
      busyUntil: hasMoved ? performance.now() + idleAfterMs(this.#budget()) : 0,
      hasMoved,
    })
  }
}
