import type { Socket } from 'node:net'
import type { ComponentContext } from '../lifecycle/component.js'
import type { AbandonedHandlers } from './abandoned.js'
import type { Gate } from './gate.js'
import type { Http1Exchange } from './http1-exchange.js'

/** More than this may still sit in the kernel's buffer after the response has finished. */
const LARGE_OUTPUT = 64 * 1024
const LONGEST_LINGER = 5000

export interface Surroundings {
  readonly context: ComponentContext
  readonly gate: Gate
  readonly abandoned: AbandonedHandlers
}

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
  #lingerUntil = 0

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
    return this.#lingerUntil > 0 && performance.now() < this.#lingerUntil && !this.#around.context.aborting.aborted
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
    for (const exchange of this.exchanges.splice(0)) this.#abandonIfUnanswered(exchange)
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
    const { gate, context } = this.#around
    if (socket.destroyed) this.#abandonIfUnanswered(exchange)
    this.#bytesAtIdle = socket.bytesRead
    if (!request.complete) {
      this.#discarding = true
      request.once('end', () => {
        this.#discarding = false
        this.#bytesAtIdle = socket.bytesRead
      })
    }
    if (gate.stopping && (!request.complete || socket.bytesWritten > LARGE_OUTPUT)) {
      this.#lingerUntil = performance.now() + Math.min(context.budget.gracePeriod / 4, LONGEST_LINGER)
      if (gate.drained) this.finish()
    }
  }

  #abandonIfUnanswered(exchange: Http1Exchange): void {
    if (!exchange.ended) this.#around.abandoned.add(exchange)
  }
}
