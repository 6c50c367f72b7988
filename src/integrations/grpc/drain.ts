import type { ServerHttp2Session, ServerHttp2Stream } from 'node:http2'
import type { Socket } from 'node:net'
import type { Server } from '@grpc/grpc-js'
import { AbandonedHandlers } from '../../http/abandoned.js'
import { type Exchange, labelOf } from '../../http/exchange.js'
import { Gate } from '../../http/gate.js'
import { Http1 } from '../../http/http1.js'
import { Http2 } from '../../http/http2.js'
import { watchServer } from '../../http/watch-server.js'
import type { ComponentContext } from '../../lifecycle/component.js'
import { within } from '../../lifecycle/wait.js'
import { RunningHandlers, UNAVAILABLE } from './handlers.js'
import { isHealthCall } from './health.js'
import { forEveryEntry, type Internals } from './internals.js'

const REFUSAL = {
  ':status': 200,
  'content-type': 'application/grpc',
  'grpc-status': UNAVAILABLE,
  'grpc-message': 'The server is stopping',
}
/** A client that leaves a PING unanswered for this long counts as dead, until it answers. */
const PING_PATIENCE = 2000
/** For the last statuses to leave, and for clients to hang up. */
const LAST_WORDS = 250

const streamOf = (exchange: Exchange) => exchange.outputs[0] as ServerHttp2Stream

class CallGate extends Gate {
  override admit(exchange: Exchange): boolean {
    exchange.isProbe = isHealthCall(exchange.url)
    if (exchange.isProbe) return true
    const counts = this.noteArrival(exchange)
    if (!this.refusing) return true
    if (counts) this.noteRefusal()
    const stream = streamOf(exchange).on('error', () => {})
    if (!stream.closed) stream.respond(REFUSAL, { endStream: true })
    stream.resume()
    return false
  }
}

/** grpc-js never ends the stream of a cancelled call, so `RunningHandlers` follows those instead. */
class NoAbandonedStreams extends AbandonedHandlers {
  override add(): void {}
}

/** What a gRPC server does in each phase of the stop. Its connections are handled as any HTTP/2 server's. */
export class GrpcDrain {
  readonly #server: Server
  readonly #internals: Internals
  readonly #gate: CallGate
  readonly #http2: Http2
  readonly #handlers: RunningHandlers
  readonly #sockets = new Set<Socket>()
  readonly #pingedAt = new WeakMap<object, number>()
  #deadStreams = 0

  constructor(server: Server, internals: Internals, context: ComponentContext) {
    this.#server = server
    this.#internals = internals
    this.#gate = new CallGate(context, undefined)
    this.#handlers = new RunningHandlers(context)
    const around = { context, gate: this.#gate, abandoned: new NoAbandonedStreams(context) }
    this.#http2 = new Http2(around)
    forEveryEntry(internals.handlers, (handler, path) => {
      if (!isHealthCall(path)) this.#handlers.follow(handler, path)
    })
    forEveryEntry(internals.http2Servers, ({ sessions }, listener) => {
      watchServer(listener, new Http1(around), this.#http2)
      for (const session of sessions) this.#http2.connected(session)
      listener.on('session', (session) => this.#gate.stopping && this.#ping(session))
      listener.on('connection', (socket: Socket) => {
        this.#sockets.add(socket)
        socket.on('close', () => this.#sockets.delete(socket))
      })
    })
  }

  announce(): void {
    this.#gate.stopping = true
    // Node sends no PING on a session that it has begun to close.
    for (const { sessions } of this.#internals.http2Servers.values()) for (const each of sessions) this.#ping(each)
    this.#http2.announce()
  }

  finish(): void {
    this.#http2.announce()
  }

  refuse(): void {
    this.#gate.refusing = true
  }

  *inFlight(): Iterable<string> {
    for (const exchange of this.#http2.exchanges()) {
      if (!exchange.isProbe && !this.#isDeadStream(exchange)) yield labelOf(exchange)
    }
    yield* this.#http2.transfers()
    yield* this.#handlers.abandoned()
  }

  cut(): void {
    this.#handlers.cut()
  }

  /** Streams of dead clients are all that can be left, and their handlers must stop before resources close. */
  afterFinish({ log }: ComponentContext): void {
    const paths = new Set<string>()
    for (const exchange of this.#http2.exchanges()) {
      if (!this.#isDeadStream(exchange)) continue
      this.#deadStreams++
      paths.add(exchange.url)
      streamOf(exchange).destroy(new Error('The client does not answer'))
    }
    if (paths.size > 0) log.warn(`dropped streams whose client does not answer: ${[...paths].join(', ')}`)
  }

  async release(): Promise<void> {
    await within(LAST_WORDS, new Promise((resolve) => this.#server.tryShutdown(resolve)))
    this.#server.forceShutdown()
    for (const socket of this.#sockets) socket.destroy()
  }

  stats(): Record<string, number> {
    return { refused: this.#gate.refused, deadStreams: this.#deadStreams }
  }

  #ping(session: ServerHttp2Session): void {
    if (session.closed || session.destroyed) return
    this.#pingedAt.set(session, performance.now())
    // An error means that the PING was not sent, which says nothing about the client.
    session.ping(() => this.#pingedAt.delete(session))
  }

  #isDeadStream(exchange: Exchange): boolean {
    const { session } = streamOf(exchange)
    const pingedAt = session && this.#pingedAt.get(session)
    if (pingedAt === undefined || performance.now() - pingedAt < PING_PATIENCE) return false
    // A handler that has its whole request is at work, whatever became of its client.
    const type = this.#internals.handlers.get(exchange.url)?.type
    return !exchange.isProbe && type !== 'unary' && !(type === 'clientStream' && streamOf(exchange).readableEnded)
  }
}
