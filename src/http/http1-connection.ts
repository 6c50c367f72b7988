import type { Socket } from 'node:net'
import type { Http1Exchange } from './http1-exchange.js'
import { LONGEST_LINGER, mayHoldOutput, stillLingers } from './linger.js'
import type { Surroundings } from './surroundings.js'

/** One HTTP/1.1 connection: its open requests, and how it closes without losing any. */
export class Http1Connection {
  readonly socket: Socket
  /** Oldest first. There is more than one only if the client pipelines. */
  readonly exchanges: Http1Exchange[] = []
  /** The next request's first byte came before the refusal. */
  begunInTime = false
  readonly #around: Surroundings
  #bytesAtIdle: number
  /** The rest of a body whose response has been sent is still arriving. It starts no new request. */
  #discarding = false
  #saidClose = false
  #lingeringSince: number | undefined

  constructor(socket: Socket, around: Surroundings, bytesAtIdle = 0) {
    this.socket = socket
    this.#around = around
    this.#bytesAtIdle = bytesAtIdle
  }

  /** A request that follows our goodbye could never be answered, and the client knows to send it again. */
  get closing(): boolean {
    return this.#saidClose || this.socket.writableEnded
  }

  get receivingHeaders(): boolean {
    if (this.exchanges.length > 0 || this.#discarding || this.closing) return false
    return this.socket.bytesRead > this.#bytesAtIdle
  }

  /** The client has yet to confirm, by closing its side, that it has read everything. */
  get lingering(): boolean {
    return stillLingers(this.#lingeringSince, this.#around.context) && (this.#discarding || mayHoldOutput(this.socket))
  }

  open(exchange: Http1Exchange): void {
    this.exchanges.push(exchange)
    exchange.response.on('close', this.#onResponseClose)
    if (this.#around.gate.stopping) this.#sayCloseOn(exchange)
  }

  announce(): void {
    const last = this.exchanges.at(-1)
    if (last) this.#sayCloseOn(last)
  }

  /** After the drain, asks a client with much to read for its confirmation. */
  finish(): void {
    if (this.lingering && this.exchanges.length === 0 && !this.receivingHeaders) this.socket.end()
  }

  closed(): void {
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
        setTimeout(() => this.socket.destroy(), LONGEST_LINGER).unref()
      }
      return true
    })
  }

  /** Responses close in the order of their requests. One listener serves them all, to keep requests cheap. */
  readonly #onResponseClose = () => {
    const exchange = this.exchanges.shift()
    if (!exchange) return
    const { request } = exchange
    const { socket } = this
    const { gate } = this.#around
    if (socket.destroyed) this.#abandonIfUnanswered(exchange)
    this.#bytesAtIdle = socket.bytesRead
    if (!request.complete) {
      this.#discarding = true
      request.once('end', () => {
        this.#discarding = false
        this.#bytesAtIdle = socket.bytesRead
      })
    }
    if (gate.stopping) this.#lingeringSince = performance.now()
    if (gate.drained) this.finish()
  }

  #abandonIfUnanswered(exchange: Http1Exchange): void {
    if (!exchange.ended) this.#around.abandoned.add(exchange)
  }
}
