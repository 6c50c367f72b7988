import type { Http2ServerResponse, IncomingHttpHeaders, ServerHttp2Session, ServerHttp2Stream } from 'node:http2'
import type { Socket } from 'node:net'
import type { Exchange } from './exchange.js'
import type { DrainContext } from './gate.js'
import { Http2Exchange } from './http2-exchange.js'
import { intercept } from './intercept.js'
import { LINGER_LABEL, mayHoldOutput, stillLingers } from './linger.js'

const NO_ERROR = 0
const REFUSED_STREAM = 7
const MAX_STREAM_ID = 2 ** 31 - 1
/**
 * The fixed time between the two GOAWAY frames. A PING cannot measure the round trip, because Node stops reading from
 * an idle session at its first GOAWAY. The time is short, because a stream that crossed the first GOAWAY learns only
 * from the second that it must be sent again.
 */
const GOAWAY_INTERVAL_MS = 100
const MIN_GOAWAY_DELAY_MS = 250

interface Http2Connection {
  /**
   * The socket is kept here because `session.socket` is gone after the last stream. It is unknown for a session that
   * opened before the server was added.
   */
  readonly socket: Socket | undefined
  hasHadStream: boolean
  sentGoAway: boolean
  lingeringSince: number | undefined
}

/** Tracks the HTTP/2 sessions and streams of a set of servers. */
export class Http2 {
  readonly #sessions = new Map<ServerHttp2Session, Http2Connection>()
  readonly #exchanges = new Map<ServerHttp2Stream, Http2Exchange>()
  readonly #drain: DrainContext
  #refusing = false

  constructor(drain: DrainContext) {
    this.#drain = drain
  }

  /**
   * Starts to track a session. Streams are intercepted on the session, because apps may listen there instead of on the
   * server.
   */
  connected(session: ServerHttp2Session, socket?: Socket): Http2Connection {
    const connection: Http2Connection = { socket, hasHadStream: false, sentGoAway: false, lingeringSince: undefined }
    this.#sessions.set(session, connection)
    session.once('close', () => this.#sessions.delete(session))
    intercept(session, (emit) => (event, ...args) => {
      if (event !== 'stream') return emit(event, ...args)
      const [stream, headers] = args as [ServerHttp2Stream, IncomingHttpHeaders]
      return this.#admit(connection, stream, headers, () => emit(event, ...args))
    })
    if (this.#drain.gate.stopping) this.#goAwayLater(session)
    return connection
  }

  /**
   * Handles the server's `stream` event. The stream is already known, unless its session opened before the server was
   * added.
   */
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
    for (const [session, { hasHadStream }] of this.#sessions) {
      if (hasHadStream) this.#goAway(session)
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

  /**
   * Yields a label for each session whose client may still be reading. A client sends window updates as it reads, so
   * closing the socket early would be sure to cause a reset.
   */
  *transfers(): Iterable<string> {
    for (const { socket, lingeringSince } of this.#sessions.values()) {
      if (stillLingers(lingeringSince, this.#drain.context) && (!socket || mayHoldOutput(socket))) yield LINGER_LABEL
    }
  }

  cut(): void {
    // With no error the stream would be reset as NO_ERROR, and its truncated body would pass for complete.
    const error = new Error('The grace period is over')
    for (const stream of this.#exchanges.keys()) stream.on('error', () => {}).destroy(error)
  }

  /**
   * Refuses new streams, since the resources are about to close. A client may safely send a refused stream again
   * elsewhere.
   */
  refuseStreams(): void {
    this.#refusing = true
  }

  /** Destroying a session sends its last GOAWAY. */
  destroy(): void {
    for (const session of this.#sessions.keys()) session.destroy()
  }

  #admit(
    connection: Http2Connection,
    stream: ServerHttp2Stream,
    headers: IncomingHttpHeaders,
    dispatch: () => boolean,
  ): boolean {
    if (this.#refusing) {
      stream.on('error', () => {}).close(REFUSED_STREAM)
      return true
    }
    const { gate, abandoned } = this.#drain
    const exchange = new Http2Exchange(stream, headers)
    this.#exchanges.set(stream, exchange)
    connection.hasHadStream = true
    let reachedApp = false
    stream.on('close', () => {
      this.#exchanges.delete(stream)
      if (gate.stopping && !exchange.isProbe) connection.lingeringSince = performance.now()
      // Node ends an aborted stream itself, so `ended` says nothing about the handler.
      if (stream.aborted && reachedApp) abandoned(exchange)
    })
    const dispatchIf = (isAdmitted: boolean) => {
      reachedApp = isAdmitted && !stream.destroyed
      return !reachedApp || gate.outgoing.runHandler(stream, stream, dispatch)
    }
    const admitted = gate.admit(exchange, () => exchange.askApp(dispatch))
    if (typeof admitted === 'boolean') return dispatchIf(admitted)
    stream.on('error', () => {})
    admitted.then(dispatchIf)
    return true
  }

  /**
   * Delays the GOAWAY for a client that has only just been routed here, because every GOAWAY can cross a new stream.
   * The GOAWAY must still come well before the drain limit, or the session would keep the drain from going quiet.
   */
  #goAwayLater(session: ServerHttp2Session): void {
    const { budget, timeLeft } = this.#drain.context
    const untilLimit = timeLeft() - (budget.deadlines.abort - budget.drainLimit)
    setTimeout(() => this.#goAway(session), Math.max(untilLimit / 3, MIN_GOAWAY_DELAY_MS)).unref()
  }

  /** Sends the two GOAWAY frames of RFC 9113, section 6.8. Open streams continue. */
  #goAway(session: ServerHttp2Session): void {
    const connection = this.#sessions.get(session)
    if (!connection || connection.sentGoAway || session.closed || session.destroyed) return
    connection.sentGoAway = true
    connection.lingeringSince = performance.now()
    session.goaway(NO_ERROR, MAX_STREAM_ID)
    setTimeout(() => session.close(), GOAWAY_INTERVAL_MS).unref()
  }
}
