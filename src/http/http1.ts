import type { IncomingMessage, ServerResponse } from 'node:http'
import type { Server, Socket } from 'node:net'
import { idleAfterMs, TransferProgress } from '../lifecycle/progress.js'
import type { Exchange } from './exchange.js'
import type { DrainContext } from './gate.js'
import { Http1Connection } from './http1-connection.js'
import { Http1Exchange } from './http1-exchange.js'
import type { Emit } from './intercept.js'
import { LINGER_LABEL } from './linger.js'
import { existingSockets, socketsReceivingHeaders, takeStalledSockets } from './node-internals.js'
import { Tunnels } from './tunnels.js'

/** Tracks the HTTP/1.1 connections of a set of servers. */
export class Http1 {
  readonly tunnels: Tunnels
  readonly #connections = new Map<Socket, Http1Connection>()
  readonly #servers: Server[] = []
  readonly #drain: DrainContext
  /**
   * The sockets whose headers had long been unfinished at the signal. A socket leaves the set when its request is
   * complete.
   */
  readonly #stalled = new Set<Socket>()
  readonly #headerProgress: TransferProgress<Socket>

  constructor(drain: DrainContext) {
    this.#drain = drain
    this.tunnels = new Tunnels(drain.context)
    this.#headerProgress = new TransferProgress(drain.context)
  }

  /** Starts to track a server, including the connections that it has already accepted. */
  adopt(server: Server): void {
    this.#servers.push(server)
    for (const socket of existingSockets(server)) this.connected(socket)
  }

  connected(socket: Socket): Http1Connection {
    const connection = new Http1Connection(socket, this.#drain)
    this.#connections.set(socket, connection)
    // This listener must run before Node's own, which marks the response as destroyed.
    socket.prependListener('close', () => {
      this.#connections.delete(socket)
      connection.closed()
    })
    return connection
  }

  request(emit: Emit, event: string, request: IncomingMessage, response: ServerResponse): boolean {
    const { gate } = this.#drain
    // A response with no socket yet is pipelined behind another. Node does not list it, so it needs a record.
    if (response.socket === null || !gate.isFastPath(request))
      return this.#recordRequest(emit, event, request, response)
    if (!gate.outgoing.followsHandlers) return emit(event, request, response)
    return gate.outgoing.runHandler(request, response, emit, event, request, response)
  }

  /** Handles a probe, a pipelined request, or any request during the stop. */
  #recordRequest(emit: Emit, event: string, request: IncomingMessage, response: ServerResponse): boolean {
    const { gate } = this.#drain
    const dispatch = () => gate.outgoing.runHandler(request, response, emit, event, request, response)
    const connection = this.#connections.get(request.socket) ?? this.connected(request.socket)
    if (response.socket === null) connection.recordCurrentRequest()
    // A checkContinue listener may pass the same request on as a request event.
    if (connection.exchanges.some((open) => open.request === request)) return emit(event, request, response)
    if (gate.stopping && connection.closing) {
      request.resume()
      return true
    }

    const exchange = new Http1Exchange(request, response)
    connection.open(exchange)
    this.#stalled.delete(request.socket)
    const admitted = gate.admit(exchange, () => exchange.askApp((other) => emit(event, request, other)))
    if (admitted === true && !gate.stopping) return dispatch()
    // The dispatch waits a turn, so that requests pipelined behind this one are parsed before its response decides
    // whether to say `Connection: close`.
    const dispatchIf = (isAdmitted: boolean) => isAdmitted && setImmediate(dispatch)
    if (typeof admitted === 'boolean') dispatchIf(admitted)
    else admitted.then(dispatchIf)
    return true
  }

  /** Called just before the app takes a socket over, for a WebSocket or `CONNECT`. */
  upgrade(request: IncomingMessage, socket: Socket): void {
    this.#drain.gate.noteArrival(request)
    this.#connections.delete(socket)
    this.tunnels.add(request, socket)
  }

  announce(): void {
    for (const connection of this.#connections.values()) connection.announce()
    for (const { socket } of this.#receivingHeaders()) this.#headerProgress.declare(socket, 'moving', socket.bytesRead)
    const idleAfter = idleAfterMs(this.#drain.context.budget)
    for (const socket of this.#servers.flatMap((server) => takeStalledSockets(server, idleAfter))) {
      this.#stalled.add(socket)
      this.#headerProgress.declare(socket, 'idle', socket.bytesRead)
    }
  }

  halfCloseLingering(): void {
    const receiving = new Set(this.#receivingHeaders())
    for (const connection of this.#connections.values()) {
      if (!receiving.has(connection)) connection.halfCloseIfLingering()
    }
  }

  *exchanges(): Iterable<Exchange> {
    for (const connection of this.#connections.values()) {
      if (!this.#drain.gate.stopping) connection.recordCurrentRequest()
      yield* connection.exchanges
    }
  }

  /**
   * Yields a label for each request whose headers are still arriving, and each response that may not have been read
   * yet.
   */
  *transfers(): Iterable<string> {
    if (!this.#drain.gate.stopping) return
    for (const { socket } of this.#receivingHeaders()) {
      if (!this.#headerProgress.has(socket)) this.#headerProgress.declare(socket, 'moving', socket.bytesRead)
      if (this.#headerProgress.isBusy(socket, socket.bytesRead)) yield 'request with unfinished headers'
    }
    for (const connection of this.#connections.values()) if (connection.lingering) yield LINGER_LABEL
  }

  /** Destroys every connection except upgraded sockets, which belong to the app. */
  closeConnections(): void {
    for (const socket of this.#connections.keys()) socket.destroy()
  }

  #receivingHeaders(): Http1Connection[] {
    const sockets = new Set([...this.#servers.flatMap(socketsReceivingHeaders), ...this.#stalled])
    return [...sockets].flatMap((socket) => this.#connections.get(socket) ?? []).filter(({ closing }) => !closing)
  }
}
