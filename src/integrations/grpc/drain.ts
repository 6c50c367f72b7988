import type { ServerHttp2Session, ServerHttp2Stream } from 'node:http2'
import type { Server } from '@grpc/grpc-js'
import { within } from '../../common/wait.js'
import { type Exchange, isWork, labelOf } from '../../http/exchange.js'
import { RequestGate } from '../../http/gate.js'
import { Http1 } from '../../http/http1.js'
import { Http2 } from '../../http/http2.js'
import { PortListener } from '../../http/listener.js'
import { watchServer } from '../../http/watch-server.js'
import type { ComponentContext } from '../../lifecycle/component.js'
import { idleAfterMs } from '../../lifecycle/progress.js'
import { appHasRead } from '../../lifecycle/time-left.js'
import { RunningHandlers } from './handlers.js'
import { isHealthCall } from './health.js'
import { forEveryEntry, type GrpcInternals } from './internals.js'

/** The exit waits this long for the last statuses to be sent, and for clients to close their connections. */
const SHUTDOWN_WAIT_MS = 250

const streamOf = (exchange: Exchange) => exchange.outputs[0] as ServerHttp2Stream

/** Takes a gRPC server through each phase of the stop. Its connections are drained like those of any HTTP/2 server. */
export class GrpcDrain {
  readonly #server: Server
  readonly #internals: GrpcInternals
  readonly #gate: RequestGate
  readonly #http2: Http2
  readonly #handlers: RunningHandlers
  readonly #context: ComponentContext
  readonly #listeners: PortListener[] = []
  #aborted: string[] = []
  readonly #pingedAt = new WeakMap<object, number>()
  #deadStreams = 0
  #isFinished = false

  constructor(server: Server, internals: GrpcInternals, context: ComponentContext) {
    this.#server = server
    this.#internals = internals
    this.#context = context
    this.#gate = new RequestGate(context, {
      // A client tries another replica if its connection is refused, but passes UNAVAILABLE on to its caller.
      onLateRequest: () => {
        for (const listener of this.#listeners) listener.stopListeningSoon(context.timeLeft())
      },
    })
    this.#handlers = new RunningHandlers(context)
    // grpc-js never ends the stream of a cancelled call, so `RunningHandlers` follows abandoned handlers instead.
    const drainContext = { context, gate: this.#gate, abandoned() {} }
    this.#http2 = new Http2(drainContext)
    forEveryEntry(internals.handlers, (handler, path) => {
      if (!isHealthCall(path)) this.#handlers.follow(handler, path)
    })
    forEveryEntry(internals.http2Servers, ({ sessions }, listener) => {
      watchServer(listener, new Http1(drainContext), this.#http2)
      for (const session of sessions) this.#http2.connected(session)
      listener.on('session', (session) => this.#gate.stopping && this.#ping(session))
      this.#listeners.push(new PortListener(listener))
    })
  }

  announce(): void {
    this.#gate.stopping = true
    for (const listener of this.#listeners) listener.announce()
    // The PINGs go before GOAWAY, because Node sends no PING on a session that it has begun to close.
    for (const { sessions } of this.#internals.http2Servers.values()) for (const each of sessions) this.#ping(each)
    this.#http2.announce()
  }

  finish(): void {
    this.#http2.announce()
  }

  refuse(): void {
    this.#gate.pastDrainLimit = true
  }

  *inFlight(): Iterable<string> {
    for (const call of this.#awaitedCalls()) yield labelOf(call)
    yield* this.#http2.transfers()
    yield* this.#workBesideCalls()
  }

  abort(): void {
    if (!appHasRead(this.#context.aborting)) return
    const unanswered = [...this.#awaitedCalls()].filter(({ ended }) => !ended)
    this.#aborted = [...unanswered.map(labelOf), ...this.#workBesideCalls()]
  }

  /**
   * A call that was aborted is lost, unless its one answer then had the status OK. A streaming call that obeys the
   * abort just ends, and cannot be told from a complete call.
   */
  lost(): string[] {
    const lost = [...this.#aborted]
    for (const url of this.#handlers.succeededAfterAbort) {
      const index = lost.indexOf(labelOf({ method: 'POST', url }))
      if (index >= 0) lost.splice(index, 1)
    }
    return lost
  }

  cut(): void {
    this.#handlers.cut()
  }

  /**
   * Closes the ports, and drops the streams of clients that do not answer. No other stream can be left after the finish
   * phase, and the handlers of these streams must stop before resources close.
   */
  afterFinish({ log }: ComponentContext): void {
    this.#isFinished = true
    for (const listener of this.#listeners) {
      listener.stopListening()
      listener.releaseCalls()
    }
    this.#http2.refuseStreams()
    this.#gate.outgoing.close()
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
    const sockets = this.#listeners.flatMap((listener) => [...listener.sockets()])
    const socketsClosed = sockets.map((socket) => new Promise((resolve) => socket.once('close', resolve)))
    await within(
      SHUTDOWN_WAIT_MS,
      Promise.all([...socketsClosed, new Promise((resolve) => this.#server.tryShutdown(resolve))]),
    )
    this.#server.forceShutdown()
    for (const socket of sockets) socket.destroy()
  }

  stats(): Record<string, number> {
    return { servedLate: this.#gate.servedLate, deadStreams: this.#deadStreams }
  }

  *#awaitedCalls(): Iterable<Exchange> {
    for (const exchange of this.#http2.exchanges()) {
      if (isWork(exchange) && !this.#isDeadStream(exchange)) yield exchange
    }
  }

  *#workBesideCalls(): Iterable<string> {
    yield* this.#handlers.abandoned()
    yield* this.#gate.outgoing.inFlight()
  }

  #ping(session: ServerHttp2Session): void {
    if (session.closed || session.destroyed) return
    this.#pingedAt.set(session, performance.now())
    // An error means that the PING was not sent, which says nothing about the client.
    session.ping(() => this.#pingedAt.delete(session))
  }

  /**
   * Returns true for a stream whose client has not answered the PING. The client may only be pausing, so it has until
   * the abort deadline to answer.
   */
  #isDeadStream(exchange: Exchange): boolean {
    const { session, writableLength } = streamOf(exchange)
    if (this.#context.timeLeft() > 0 && !this.#isFinished) return false
    if (writableLength > 0) return false
    const pingedAt = session && this.#pingedAt.get(session)
    if (pingedAt === undefined || performance.now() - pingedAt < idleAfterMs(this.#context.budget)) return false
    // A handler that has received its whole request is still working, even if its client is dead.
    const type = this.#internals.handlers.get(exchange.url)?.type
    return isWork(exchange) && type !== 'unary' && !(type === 'clientStream' && streamOf(exchange).readableEnded)
  }
}
