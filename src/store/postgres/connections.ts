import type { Client } from 'pg'
import { formatDuration } from '../../common/duration.js'
import { LameduckError } from '../../common/errors.js'
import { Semaphore } from './semaphore.js'
import { SilenceWatch } from './silent-connections.js'

export interface PoolLimits {
  readonly size: number
  /** How long the pool lets a caller wait for a connection. The value may be `Infinity`. */
  readonly acquireTimeoutMs: number
}

/** What the store needs to know of a pool of pg clients to find its silent connections. */
export interface PoolView extends PoolLimits {
  clients(): Client[]
  /** Closes the client, unless someone has borrowed it. */
  dropIfFree(client: Client): void
  /** Opens a connection that does not count toward the pool's size. */
  connectOutsidePool(timeoutMs: number): Promise<Client>
}

const shared = new WeakMap<object, Connections>()

/**
 * Keeps a pool usable: leaves one connection free for short statements, and closes silent connections. Stores on one
 * pool share an instance, since together they could fill the pool.
 */
export class Connections {
  readonly #view: PoolLimits
  readonly #semaphore: Semaphore
  readonly #silence: SilenceWatch | undefined

  static of(pool: object, view: PoolView | PoolLimits): Connections {
    const connections = shared.get(pool) ?? new Connections(view)
    shared.set(pool, connections)
    return connections
  }

  private constructor(view: PoolView | PoolLimits) {
    this.#view = view
    this.#semaphore = new Semaphore(Math.max(view.size - 1, 1))
    this.#silence = 'clients' in view ? new SilenceWatch(view) : undefined
  }

  watch(): void {
    this.#silence?.start()
  }

  /**
   * Runs users' work, which may be slow, on all connections but one. The last is left for the short statements that
   * keep leases alive.
   */
  withSpareConnection<Result>(work: () => Promise<Result>): Promise<Result> {
    const { acquireTimeoutMs } = this.#view
    const timeoutError = () =>
      new LameduckError(
        'LAMEDUCK_STORE_BUSY',
        `No connection came free within ${formatDuration(acquireTimeoutMs)}. Look for long transactions, or enlarge the pool.`,
      )
    return this.#semaphore.run(acquireTimeoutMs, timeoutError, work)
  }
}
