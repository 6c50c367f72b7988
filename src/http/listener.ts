import { Server, type Socket } from 'node:net'
import { wrapMethod } from '../common/wrap-method.js'
import { intercept } from './intercept.js'

const CONNECTION_CLOSERS = ['closeIdleConnections', 'closeAllConnections', 'closeHttp2Sessions']

/** A client sends its request within this time of connecting, unless it only keeps a connection ready. */
const FIRST_REQUEST_MS = 250
/** Under a flood of connections the kernel's queue is never empty, and the port must close all the same. */
const MAX_BACKLOG_MS = 1000

/**
 * Closes a server's port when the stop requires it, while the app's own clean-up still sees an ordinary close.
 *
 * From the signal on, the app's `server.close()` waits for the close phase, and then succeeds although the port is
 * closed already. The `close` event waits too, since apps release their resources on that event.
 */
export class PortListener {
  readonly #server: Server
  readonly #closeServer: () => void
  readonly #waitingCalls: (() => void)[] = []
  /**
   * Every open socket, including those in a TLS handshake or left half open. The value is the time at which the socket
   * was accepted, if that was during the stop.
   */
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

  /**
   * Closes the port once the kernel's accept queue is empty. Closing resets the connections in that queue, and Node
   * accepts only one of them in each turn of the event loop.
   */
  stopListeningSoon(timeLeft: number): Promise<void> {
    this.#closedSoon ??= this.#emptyBacklog(Math.min(MAX_BACKLOG_MS, timeLeft / 4))
    return this.#closedSoon
  }

  /**
   * Closes only the port. An HTTP server's own `close()` would also truncate responses that have ended but are not yet
   * flushed.
   */
  stopListening(): void {
    const server = this.#server
    if (!server.listening || Object.hasOwn(server, 'listening')) return
    const address = server.address()
    this.#owesCloseEvent = true
    Server.prototype.close.call(server)
    // The server still appears to listen, because the app's clean-up may otherwise skip it, or may need its address.
    Object.defineProperty(server, 'listening', { value: true, configurable: true })
    wrapMethod(server, 'address', (read) => (Object.hasOwn(server, 'listening') ? address : read()))
  }

  /** Runs the app's deferred `close()` calls. It is called when the close phase begins. */
  releaseCalls(): void {
    this.#state = 'closing'
    for (const call of this.#waitingCalls.splice(0)) call()
  }

  /** Calls the server's own `close()`, which also stops the server's timers, unless the app has already done so. */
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
    // Node emits no `close` event while an upgraded socket is open, and upgraded sockets stay open until the exit.
    // See https://github.com/nodejs/node/issues/53536
    const fallback = setImmediate(() => server.emit('close'))
    server.once('close', () => {
      clearImmediate(fallback)
      if (typeof callback === 'function') callback.call(server)
    })
    Reflect.deleteProperty(server, 'listening')
    this.#closeServer()
  }
}
