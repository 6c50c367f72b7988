import type { Socket } from 'node:net'
import { wrapMethod } from '../common/wrap-method.js'
import { idleAfterMs } from '../lifecycle/progress.js'
import type { DrainContext } from './gate.js'
import { Http1Exchange } from './http1-exchange.js'
import { mayHoldOutput, stillLingers } from './linger.js'
import { currentResponse, isReceivingBody } from './node-internals.js'

/** Tracks the open requests of one HTTP/1.1 connection, and closes the connection without losing any. */
export class Http1Connection {
  readonly socket: Socket
  /** The open exchanges, oldest first. A request that took the fast path is listed only after `recordCurrentRequest`. */
  readonly exchanges: Http1Exchange[] = []
  readonly #drain: DrainContext
  #sentConnectionClose = false
  #lingeringSince: number | undefined

  constructor(socket: Socket, drain: DrainContext) {
    this.socket = socket
    this.#drain = drain
  }

  /**
   * Whether the client has been told that the connection closes. A later request cannot be answered, and the client
   * knows to send it again.
   */
  get closing(): boolean {
    return this.#sentConnectionClose || this.socket.writableEnded
  }

  /**
   * Whether the stop still waits for the client to close its side, which confirms that the client has read everything.
   */
  get lingering(): boolean {
    if (!stillLingers(this.#lingeringSince, this.#drain.context)) return false
    return isReceivingBody(this.socket) || mayHoldOutput(this.socket)
  }

  open(exchange: Http1Exchange): void {
    this.exchanges.push(exchange)
    exchange.response.on('close', this.#onResponseClose)
    if (this.#drain.gate.stopping) this.#closeAfter(exchange)
  }

  /** Records the request that is being answered, if that request took the fast path. */
  recordCurrentRequest(): void {
    const response = currentResponse(this.socket)
    if (!response || this.exchanges.some((exchange) => exchange.response === response)) return
    this.open(new Http1Exchange(response.req, response))
  }

  announce(): void {
    const last = this.exchanges.at(-1)
    if (last) this.#closeAfter(last)
    this.recordCurrentRequest()
  }

  /**
   * Closes the server's side of an idle connection with unread output, so that the client closes its side once it has
   * read all.
   */
  halfCloseIfLingering(): void {
    if (this.lingering && this.exchanges.length === 0) this.socket.end()
  }

  closed(): void {
    this.recordCurrentRequest()
    for (const exchange of this.exchanges.splice(0)) {
      // Node marks a response as destroyed only after this listener, so a destroyed one means that its handler gave up.
      if (!exchange.response.destroyed) this.#abandonIfUnanswered(exchange)
    }
  }

  /** Makes the exchange's response say `Connection: close`, unless another request is pipelined behind it by then. */
  #closeAfter(exchange: Http1Exchange): void {
    exchange.closeConnectionIf(() => {
      if (this.exchanges.at(-1) !== exchange) return false
      this.#sentConnectionClose = true
      // Node would close both directions. If data is still arriving, that resets the connection and discards the unread
      // response.
      wrapMethod(this.socket, 'destroySoon', () => {
        this.socket.end()
        setTimeout(() => this.socket.destroy(), idleAfterMs(this.#drain.context.budget)).unref()
      })
      return true
    })
  }

  /** Responses close in the order of their requests, so the one that closed belongs to the oldest exchange. */
  readonly #onResponseClose = () => {
    const exchange = this.exchanges.shift()
    if (!exchange) return
    const { gate } = this.#drain
    if (this.socket.destroyed) this.#abandonIfUnanswered(exchange)
    if (gate.stopping) this.#lingeringSince = performance.now()
  }

  #abandonIfUnanswered(exchange: Http1Exchange): void {
    if (!exchange.ended) this.#drain.abandoned(exchange)
  }
}
