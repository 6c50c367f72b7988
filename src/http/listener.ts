import { Server, type Socket } from 'node:net'
import { wrapMethod } from '../common/wrap-method.js'
import { intercept } from './intercept.js'

const CONNECTION_CLOSERS = ['closeIdleConnections', 'closeAllConnections', 'closeHttp2Sessions']

/** A client sends its request within this time of connecting, unless it only keeps a connection ready. */
const FIRST_REQUEST_MS = 250
/** Under a flood of connections the kernel's queue is never empty, and the port must close all the same. */
const MAX_BACKLOG_MS = 1000

/**
 * Closes a server when the stop says so, while the app's own clean-up sees it close when the app expects that.
 *
 * From the signal on, the app's `server.close()` waits for the close phase, and then succeeds although the port is
 * closed already. The `close` event waits too, since apps release their resources on it.
 */
export class Listener {
  readonly #server: Server
  readonly #closeServer: () => void
  readonly #waitingCalls: (() => void)[] = []
  /** Each with the time of its arrival. Also those that no protocol has: in a TLS handshake, or left half open. */
  readonly #sockets = new Map<Socket, number>()
  #lastAcceptAt = Number.NEGATIVE_INFINITY
  #closedSoon: Promise<void> | undefined
  #state: 'serving' | 'stopping' | 'closing' = 'serving'
  #owesCloseEvent = false

  constructor(server: Server) {
    this.#server = server
    this.#closeServer = server.close.bind(server)
    server.on('connection', this.#onConnection)
    wrapMethod(server, 'close', (close, args) => {
      if (this.#state === 'serving') return close(...args)
      if (this.#state === 'closing') this.#closeForApp(args[0])
      else this.#waitingCalls.push(() => this.#closeForApp(args[0]))
      return server
    })
    for (const name of CONNECTION_CLOSERS) {
      wrapMethod(server, name, (close, args) => (this.#state === 'stopping' ? undefined : close(...args)))
    }
  }

  /** Whether a connection has only just arrived, so that closing it now would cut a request that is on its way. */
  get expectsRequest(): boolean {
    const since = performance.now() - FIRST_REQUEST_MS
    if (this.#lastAcceptAt < since) return false
    // The bytes of a TLS connection say nothing of its requests.
    const secure = 'setSecureContext' in this.#server
    return [...this.#sockets].some(
      ([socket, at]) => at >= since && socket.writable && (secure || socket.bytesRead === 0),
    )
  }

  sockets(): Iterable<Socket> {
    return this.#sockets.keys()
  }

  detach(): void {
    this.#server.off('connection', this.#onConnection)
  }

  announce(): void {
    this.#state = 'stopping'
    intercept(this.#server, (emit) => (event, ...args) => {
      if (event !== 'close') return emit(event, ...args)
      this.#owesCloseEvent = this.#state === 'stopping'
      return this.#owesCloseEvent || emit(event, ...args)
    })
  }

  /** Closing the port resets the connections in the kernel's queue, and Node takes only one of them in each turn. */
  stopListeningSoon(timeLeft: number): Promise<void> {
    this.#closedSoon ??= this.#emptyBacklog(Math.min(MAX_BACKLOG_MS, timeLeft / 4))
    return this.#closedSoon
  }

  /** An HTTP server's own `close()` also truncates responses that have ended but are not yet flushed. */
  stopListening(): void {
    const server = this.#server
    if (!server.listening || Object.hasOwn(server, 'listening')) return
    const address = server.address()
    this.#owesCloseEvent = true
    Server.prototype.close.call(server)
    // Clean-up may skip a server that is not listening, or need its address to deregister it.
    Object.defineProperty(server, 'listening', { value: true, configurable: true })
    wrapMethod(server, 'address', (read) => (Object.hasOwn(server, 'listening') ? address : read()))
  }

  /** The close phase has begun. */
  releaseCalls(): void {
    this.#state = 'closing'
    for (const call of this.#waitingCalls.splice(0)) call()
  }

  /** Closes the server, unless the app has done so. Its own `close()` also stops its timers. */
  close(): Promise<void> {
    return new Promise((resolve) => (this.#owesCloseEvent ? this.#closeForApp(resolve) : resolve()))
  }

  #emptyBacklog(withinMs: number): Promise<void> {
    const deadline = performance.now() + withinMs
    return new Promise((resolve) => {
      const closeIfNoneSince = (time: number) => {
        const now = performance.now()
        if (this.#lastAcceptAt < time || now > deadline) resolve(this.stopListening())
        else setImmediate(closeIfNoneSince, now)
      }
      setImmediate(() => setImmediate(closeIfNoneSince, performance.now()))
    })
  }

  readonly #onConnection = (socket: Socket) => {
    if (this.#state !== 'serving') this.#lastAcceptAt = performance.now()
    this.#sockets.set(socket, this.#lastAcceptAt)
    socket.on('close', () => this.#sockets.delete(socket))
  }

  #closeForApp(callback: unknown): void {
    const server = this.#server
    // Node emits nothing while an upgraded socket is open, and those stay open until the exit.
    const fallback = setImmediate(() => server.emit('close'))
    server.once('close', () => {
      clearImmediate(fallback)
      if (typeof callback === 'function') callback.call(server)
    })
    Reflect.deleteProperty(server, 'listening')
    this.#closeServer()
  }
}
