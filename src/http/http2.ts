import type { Http2ServerResponse, IncomingHttpHeaders, ServerHttp2Session, ServerHttp2Stream } from 'node:http2'
import type { Socket } from 'node:net'
import type { DrainContext } from './drain-context.js'
import type { Exchange } from './exchange.js'
import { Http2Exchange } from './http2-exchange.js'
import { intercept } from './intercept.js'
import { LINGER_LABEL, mayHoldOutput, stillLingers } from './linger.js'

const NO_ERROR = 0
const REFUSED_STREAM = 7
const ANY_STREAM = 2 ** 31 - 1
/**
 * Node stops reading from an idle session at its first GOAWAY, so the answer to a PING may never be seen, and a stream
 * that crossed the GOAWAY waits for the second one to learn that it must be sent again.
 */
const ROUND_TRIP = 100
const SHORTEST_RESPITE = 250

interface Connection {
  /** `session.socket` is gone as soon as the session's last stream is. Unknown for a session older than we are. */
  readonly socket: Socket | undefined
  used: boolean
  leaving: boolean
  lingeringSince: number | undefined
}

/** The HTTP/2 side of a server. */
export class Http2 {
  readonly #sessions = new Map<ServerHttp2Session, Connection>()
  readonly #exchanges = new Map<ServerHttp2Stream, Http2Exchange>()
  readonly #around: DrainContext
  #refusing = false

  constructor(around: DrainContext) {
    this.#around = around
  }

  /** Streams are caught at the session, because apps may listen there instead of on the server. */
  connected(session: ServerHttp2Session, socket?: Socket): Connection {
    const connection: Connection = { socket, used: false, leaving: false, lingeringSince: undefined }
    this.#sessions.set(session, connection)
    session.once('close', () => this.#sessions.delete(session))
    intercept(session, (emit) => (event, ...args) => {
      if (event !== 'stream') return emit(event, ...args)
      const [stream, headers] = args as [ServerHttp2Stream, IncomingHttpHeaders]
      return this.#admit(connection, stream, headers, () => emit(event, ...args))
    })
    if (this.#around.gate.stopping) this.#goAwayLater(session)
    return connection
  }

  /** A stream as the server sees it. It is news only if its session is older than our interception. */
  stream(stream: ServerHttp2Stream, headers: IncomingHttpHeaders, dispatch: () => boolean): boolean {
    const session = stream.session as ServerHttp2Session | undefined
    if (!session || this.#sessions.has(session)) return dispatch()
    return this.#admit(this.connected(session), stream, headers, dispatch)
  }

  compatibilityResponse(response: Http2ServerResponse): void {
    const exchange = this.#exchanges.get(response.stream)
    if (exchange) exchange.response = response
  }

  announce(): void {
    for (const [session, { used }] of this.#sessions) {
      if (used) this.#goAway(session)
      else this.#goAwayLater(session)
    }
  }

  exchanges(): Iterable<Exchange> {
    return this.#exchanges.values()
  }

  /** Node 20 keeps an answered stream open for as long as its handler leaves part of the upload unread. */
  discardUnreadUploads(): void {
    for (const stream of this.#exchanges.keys()) {
      if (stream.closed && stream.writableFinished && stream.isPaused()) stream.destroy()
    }
  }

  /** A client sends window updates as it reads, so closing early is sure to draw a reset. */
  *transfers(): Iterable<string> {
    for (const { socket, lingeringSince } of this.#sessions.values()) {
      if (stillLingers(lingeringSince, this.#around.context) && (!socket || mayHoldOutput(socket))) yield LINGER_LABEL
    }
  }

  cut(): void {
    // With no error the stream would be reset as NO_ERROR, and its truncated body would pass for complete.
    const error = new Error('The grace period is over')
    for (const stream of this.#exchanges.keys()) stream.on('error', () => {}).destroy(error)
  }

  /** The resources are about to close. A client may safely send a refused stream again elsewhere. */
  refuseStreams(): void {
    this.#refusing = true
  }

  /** Destroying a session sends its last GOAWAY. */
  destroy(): void {
    for (const session of this.#sessions.keys()) session.destroy()
  }

  #admit(
    connection: Connection,
    stream: ServerHttp2Stream,
    headers: IncomingHttpHeaders,
    dispatch: () => boolean,
  ): boolean {
    if (this.#refusing) {
      stream.on('error', () => {}).close(REFUSED_STREAM)
      return true
    }
    const { gate, abandoned } = this.#around
    const exchange = new Http2Exchange(stream, headers)
    this.#exchanges.set(stream, exchange)
    connection.used = true
    let reachedApp = false
    stream.on('close', () => {
      this.#exchanges.delete(stream)
      if (gate.stopping && !exchange.isProbe) connection.lingeringSince = performance.now()
      // Node ends an aborted stream itself, so `ended` says nothing about the handler.
      if (stream.aborted && reachedApp) abandoned(exchange)
    })
    const pass = (yes: boolean) => {
      reachedApp = yes && !stream.destroyed
      return !reachedApp || gate.outgoing.runHandler(stream, stream, dispatch)
    }
    const admitted = gate.admit(exchange, () => exchange.askApp(dispatch))
    if (typeof admitted === 'boolean') return pass(admitted)
    stream.on('error', () => {})
    admitted.then(pass)
    return true
  }

  /**
   * Every GOAWAY can cross a stream, so a client that has just been routed here is not sent off again at once. It
   * must be before the drain limit, though, or its session would keep the drain from going quiet.
   */
  #goAwayLater(session: ServerHttp2Session): void {
    const { budget, timeLeft } = this.#around.context
    const untilLimit = timeLeft() - (budget.deadlines.abort - budget.drainLimit)
    setTimeout(() => this.#goAway(session), Math.max(untilLimit / 3, SHORTEST_RESPITE)).unref()
  }

  /** The two steps of RFC 9113, section 6.8. Open streams run on. */
  #goAway(session: ServerHttp2Session): void {
    const connection = this.#sessions.get(session)
    if (!connection || connection.leaving || session.closed || session.destroyed) return
    connection.leaving = true
    connection.lingeringSince = performance.now()
    session.goaway(NO_ERROR, ANY_STREAM)
    setTimeout(() => session.close(), ROUND_TRIP).unref()
  }
}
