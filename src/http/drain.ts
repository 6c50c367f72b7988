import { Server, type Socket } from 'node:net'
import { setImmediate as nextTurn } from 'node:timers/promises'
import type { ComponentContext } from '../lifecycle/component.js'
import { AbandonedHandlers } from './abandoned.js'
import { joinRollCall, type RollCall } from './cluster.js'
import { EventStreams } from './event-streams.js'
import { type Exchange, labelOf } from './exchange.js'
import { Gate } from './gate.js'
import { Http1 } from './http1.js'
import { Http2 } from './http2.js'
import { listenForProbes, type ProbeListener } from './probe-listener.js'
import type { Probes } from './probes.js'
import { watchServer } from './watch-server.js'

const SWEEP_INTERVAL = 10

/** What a set of HTTP servers does in each phase of the stop. */
export class HttpDrain {
  readonly probeListener: ProbeListener | undefined
  readonly #servers: Server[] = []
  readonly #probes: Probes | undefined
  readonly #gate: Gate
  readonly #abandoned: AbandonedHandlers
  readonly #eventStreams = new EventStreams()
  readonly #http1: Http1
  readonly #http2: Http2
  readonly #rollCalls = new Map<Server, RollCall>()
  /** Also those that neither protocol can close: in a TLS handshake, or left half open by a session. */
  readonly #sockets = new Set<Socket>()
  #stopBegan = 0
  #sweeper: NodeJS.Timeout | undefined

  constructor(servers: Server[], probes: Probes | undefined, context: ComponentContext) {
    this.#probes = probes
    this.#gate = new Gate(context, probes?.port === undefined ? probes : undefined)
    this.#abandoned = new AbandonedHandlers(context)
    const around = { context, gate: this.#gate, abandoned: this.#abandoned }
    this.#http1 = new Http1(around)
    this.#http2 = new Http2(around)
    for (const server of servers) this.watch(server)
    if (probes?.port === undefined) return
    this.probeListener = listenForProbes(probes, async () => {
      const readiness = await context.readiness()
      return readiness.status === 'ready' && !servers.every((each) => each.listening)
        ? { status: 'starting' }
        : readiness
    })
  }

  watch(server: Server): void {
    this.#servers.push(server)
    watchServer(server, this.#http1, this.#http2)
    server.on('connection', (socket) => {
      this.#sockets.add(socket)
      socket.on('close', () => this.#sockets.delete(socket))
    })
    const onListening = () => {
      const rollCall = this.#gate.stopping ? undefined : joinRollCall(server)
      if (rollCall) this.#rollCalls.set(server, rollCall)
    }
    if (server.listening) onListening()
    else server.once('listening', onListening)
  }

  /** An app that is closing can no longer be trusted to answer its own liveness route. */
  takeOverProbes(): void {
    if (this.#probes) this.#probes.answeredBy = 'lameduck'
  }

  announce(): void {
    this.#stopBegan = performance.now()
    this.#gate.stopping = true
    this.#http1.announce()
    this.#http2.announce()
    for (const [server, rollCall] of this.#rollCalls) {
      rollCall.leave().then((siblingsRun) => {
        if (!siblingsRun) return
        stopListening(server)
        this.probeListener?.close()
      })
    }
  }

  finish(): void {
    this.#gate.drained = true
    this.#http2.announce()
    const sweep = () => {
      this.#eventStreams.sweep(this.#exchanges())
      this.#http1.halfCloseLingering()
      this.#http2.discardUnreadUploads()
    }
    this.#sweeper = setInterval(sweep, SWEEP_INTERVAL).unref()
    sweep()
  }

  refuse(): void {
    this.#gate.refusing = true
    this.#http1.refuse()
    // Proxies retry a refused connection, but not a 503. Only liveness is a reason to keep listening.
    if (this.probeListener) this.#servers.forEach(stopListening)
  }

  *inFlight(): Iterable<string> {
    for (const exchange of this.#exchanges()) {
      if (!exchange.isProbe && !this.#eventStreams.hasGivenUpOn(exchange)) yield labelOf(exchange)
    }
    yield* this.#http1.transfers()
    yield* this.#http2.transfers()
    yield* this.#abandoned.inFlight()
  }

  cut(): void {
    this.#abandoned.giveUp(this.#stopBegan)
    this.#http1.cut()
    this.#http2.cut()
  }

  afterFinish(): void {
    clearInterval(this.#sweeper)
    this.#abandoned.giveUp(this.#stopBegan)
  }

  async release(): Promise<void> {
    // Node sends the reset of a cut HTTP/2 stream a turn later. Without it, half a body would pass for a whole one.
    for (let turn = 0; turn < 2; turn++) await nextTurn()
    this.probeListener?.close()
    this.#http1.destroy()
    this.#http2.destroy()
    for (const socket of this.#sockets) socket.destroy()
    // With no connection left to truncate, the server's own close() is safe, and stops its timers.
    for (const server of this.#servers) server.close()
  }

  stats(): Record<string, number> {
    return {
      refused: this.#gate.refused,
      eventStreamsEnded: this.#eventStreams.ended,
      handlersGivenUp: this.#abandoned.givenUp,
      upgradedLeftOpen: this.#http1.upgraded.size,
    }
  }

  *#exchanges(): Iterable<Exchange> {
    yield* this.#http1.exchanges()
    yield* this.#http2.exchanges()
  }
}

/** An HTTP server's own close() also truncates responses that have ended but are not yet flushed. */
function stopListening(server: Server): void {
  if (server.listening) Server.prototype.close.call(server)
}
