import type { Client } from 'pg'
import { formatDuration } from '../../common/duration.js'
import { LameduckError } from '../../common/errors.js'
import { SilenceWatch } from './silence.js'
import { Turns } from './turns.js'

export interface PoolLimits {
  readonly size: number
  /** How long the pool lets a caller wait for a connection. It may be infinite. */
  readonly patienceMs: number
}

/** What the store needs to know of a pool of pg clients to find the silent ones. */
export interface PoolView extends PoolLimits {
  clients(): Client[]
  /** Closes the client, unless someone has borrowed it. */
  dropIfFree(client: Client): void
  /** Opens a connection that does not count toward the pool's size. */
  connectBeside(timeoutMs: number): Promise<Client>
}

const shared = new WeakMap<object, Connections>()

/** Keeps a pool usable. Stores that share a pool share this, since together they could fill it. */
export class Connections {
  readonly #view: PoolLimits
  readonly #turns: Turns
  readonly #silence: SilenceWatch | undefined

  static of(pool: object, view: PoolView | PoolLimits): Connections {
    const connections = shared.get(pool) ?? new Connections(view)
    shared.set(pool, connections)
    return connections
  }

  private constructor(view: PoolView | PoolLimits) {
    this.#view = view
    this.#turns = new Turns(Math.max(view.size - 1, 1))
    this.#silence = 'clients' in view ? new SilenceWatch(view) : undefined
  }

  watch(): void {
    this.#silence?.start()
  }

  /** Users' work may be slow, so it leaves one connection for the short statements that keep leases alive. */
  leavingRoom<Result>(work: () => Promise<Result>): Promise<Result> {
    const { patienceMs } = this.#view
    const tooLate = () =>
      new LameduckError(
        'LAMEDUCK_STORE_BUSY',
        `No connection came free within ${formatDuration(patienceMs)}. Look for long transactions, or enlarge the pool.`,
      )
    return this.#turns.take(patienceMs, tooLate, work)
  }
}
