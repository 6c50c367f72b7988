import type { Socket } from 'node:net'
import { idleAfterMs } from '../lifecycle/progress.js'
import type { DrainContext } from './drain-context.js'
import { Http1Exchange } from './http1-exchange.js'
import { mayHoldOutput, stillLingers } from './linger.js'
import { currentResponse, isReceivingBody } from './node-internals.js'

/** One HTTP/1.1 connection: its open requests, and how it closes without losing any. */
export class Http1Connection {
  readonly socket: Socket
  /** Oldest first. Until the stop, the one being answered is here only after `catchUp`. */
  readonly exchanges: Http1Exchange[] = []
  readonly #around: DrainContext
  #saidClose = false
  #lingeringSince: number | undefined

  constructor(socket: Socket, around: DrainContext) {
    this.socket = socket
    this.#around = around
  }

  /** A request that follows our goodbye could never be answered, and the client knows to send it again. */
  get closing(): boolean {
    return this.#saidClose || this.socket.writableEnded
  }

  /** The client has yet to confirm, by closing its side, that it has read everything. */
  get lingering(): boolean {
    if (!stillLingers(this.#lingeringSince, this.#around.context)) return false
    return isReceivingBody(this.socket) || mayHoldOutput(this.socket)
  }

  open(exchange: Http1Exchange): void {
    this.exchanges.push(exchange)
    exchange.response.on('close', this.#onResponseClose)
    if (this.#around.gate.stopping) this.#sayCloseOn(exchange)
  }

  /** Records the request being answered, if it went to the app with no record. */
  catchUp(): void {
    const response = currentResponse(this.socket)
    if (!response || this.exchanges.some((exchange) => exchange.response === response)) return
    this.open(new Http1Exchange(response.req, response))
  }

  announce(): void {
    const last = this.exchanges.at(-1)
    if (last) this.#sayCloseOn(last)
    this.catchUp()
  }

  /** Asks an idle client with much to read for its confirmation. */
  halfCloseIfLingering(): void {
    if (this.lingering && this.exchanges.length === 0) this.socket.end()
  }

  closed(): void {
    this.catchUp()
    for (const exchange of this.exchanges.splice(0)) {
      // Node marks a response as destroyed only after this, so here that means its handler gave up.
      if (!exchange.response.destroyed) this.#abandonIfUnanswered(exchange)
    }
  }

  #sayCloseOn(exchange: Http1Exchange): void {
    exchange.closeConnectionIf(() => {
      if (this.exchanges.at(-1) !== exchange) return false
      this.#saidClose = true
      // Node would close fully. With data still arriving that resets the connection, and wipes the unread response.
      this.socket.destroySoon = () => {
        this.socket.end()
        setTimeout(() => this.socket.destroy(), idleAfterMs(this.#around.context.budget)).unref()
      }
      return true
    })
  }

  /** Responses close in the order of their requests. */
  readonly #onResponseClose = () => {
    const exchange = this.exchanges.shift()
    if (!exchange) return
    const { gate } = this.#around
    if (this.socket.destroyed) this.#abandonIfUnanswered(exchange)
    if (gate.stopping) this.#lingeringSince = performance.now()
  }

  #abandonIfUnanswered(exchange: Http1Exchange): void {
    if (!exchange.ended) this.#around.abandoned(exchange)
  }
}
