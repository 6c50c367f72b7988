import { type Dispatcher, Pool } from 'undici'
import { originOf } from './ports.js'
import type { ConnectionKind, ReplicaFacts } from './timeline.js'

/** One way to one replica. */
export interface Route {
  readonly replica: number
  readonly connection: ConnectionKind
  readonly dispatcher: Dispatcher
}

/** No pool has a limit, so no request waits for another. */
const DISPATCHERS: Record<ConnectionKind, (origin: string) => Dispatcher> = {
  new: (origin) => new Pool(origin, { pipelining: 0 }),
  pooled: (origin) => new Pool(origin),
}

/** Takes its routes in turn. It knows only what it is told: a failure neither removes a route nor causes a retry. */
export class Router {
  readonly #connections: readonly ConnectionKind[]
  readonly #opened: Dispatcher[] = []
  /** The next to be taken comes first. */
  #routes: Route[] = []

  constructor(connections: readonly ConnectionKind[]) {
    this.#connections = connections
  }

  add({ id, port }: ReplicaFacts): void {
    for (const connection of this.#connections) {
      const dispatcher = DISPATCHERS[connection](originOf(port))
      this.#opened.push(dispatcher)
      this.#routes.push({ replica: id, connection, dispatcher })
    }
  }

  /** Requests in flight go on. Each connection closes once it is idle, as a proxy's does. */
  remove({ id }: ReplicaFacts): void {
    for (const route of this.#routes) if (route.replica === id) route.dispatcher.close(() => {})
    this.#routes = this.#routes.filter((route) => route.replica !== id)
  }

  pick(): Route {
    const route = this.#routes.shift()
    if (!route) throw new Error('The router has no replica to choose.')
    this.#routes.push(route)
    return route
  }

  async destroy(): Promise<void> {
    await Promise.all(this.#opened.map((dispatcher) => dispatcher.destroy()))
  }
}
