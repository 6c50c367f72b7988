import { pause } from '../common/wait.js'
import type { Database, Steps } from './database.js'

/** Other processes' work is found by polling, since LISTEN does not survive a transaction pooler. */
const POLL_MS = 150

/** Wakes this process's own pollers as soon as there is work for them. */
export class WorkNotifier {
  readonly #listeners = new Map<string, Set<() => void>>()

  notify(channel: string): void {
    for (const wake of this.#listeners.get(channel) ?? []) wake()
  }

  notifyIf(changed: boolean, channel: string): boolean {
    if (changed) this.notify(channel)
    return changed
  }

  /** Runs `steps` in the caller's transaction, and notifies the channels once that transaction has committed. */
  writeAndNotify<Tx, Result>(db: Database<Tx>, tx: Tx, steps: Steps<Tx, Result>, channels: Iterable<string>) {
    const notifyAll = () => {
      for (const channel of channels) this.notify(channel)
    }
    function* writing(): Steps<Tx, Result> {
      const result = yield* steps
      db.afterCommit(tx, notifyAll)
      return result
    }
    return db.write(tx, writing())
  }

  /**
   * Runs `poll`. If it finds nothing, waits for `pollMs`, for `signal`, or for a notification. A notification that
   * arrives during `poll` counts too, so none is missed.
   */
  async pollOrWait<Found>(
    channel: string,
    signal: AbortSignal,
    poll: () => Promise<Found | undefined>,
    pollMs = POLL_MS,
  ): Promise<Found | undefined> {
    const listeners = this.#listeners.get(channel) ?? new Set()
    this.#listeners.set(channel, listeners)
    let wasNotified = signal.aborted
    let waiting: AbortController | undefined
    const wake = () => {
      wasNotified = true
      waiting?.abort()
    }
    listeners.add(wake)
    signal.addEventListener('abort', wake)
    try {
      const found = await poll()
      if (found !== undefined || wasNotified) return found
      waiting = new AbortController()
      await pause(pollMs, waiting.signal)
      return undefined
    } finally {
      listeners.delete(wake)
      signal.removeEventListener('abort', wake)
    }
  }
}
