import type { Server, Socket } from 'node:net'
import { setImmediate as nextTurn } from 'node:timers/promises'
import type { ComponentContext } from '../lifecycle/component.js'
import { PendingHandlers } from '../lifecycle/pending-handlers.js'
import { appHasRead } from '../lifecycle/time-left.js'
import { abandon } from './abandoned.js'
import { AppReadiness } from './app-readiness.js'
import { joinSiblings, type SiblingCheck } from './cluster.js'
import { EventStreams } from './event-streams.js'
import { type Exchange, isWork, labelOf, type Reply } from './exchange.js'
import { RequestGate } from './gate.js'
import { Http1 } from './http1.js'
import { Http2 } from './http2.js'
import { PortListener } from './listener.js'
import { askOverLoopback, listenForProbes, type ProbeListener } from './probe-listener.js'
import { type Probes, readinessReply } from './probes.js'
import { watchServer } from './watch-server.js'

const DRAIN_SWEEP_MS = 100
const FINISH_SWEEP_MS = 10

export interface DrainSettings {
  probes: Probes | undefined
  healthPaths: readonly string[]
  /**
   * Set if the preload found the server, in which case lameduck knows nothing of the app's start-up. It is called if
   * the app later adds the server itself.
   */
  handOver?: (() => void) | undefined
}

/** Takes a set of HTTP servers through the stop. Most methods implement the `Component` hook of the same name. */
export class HttpDrain {
  readonly probeListener: ProbeListener | undefined
  readonly #context: ComponentContext
  readonly #settings: DrainSettings
  readonly #listeners = new Map<Server, PortListener>()
  readonly #appReadiness: AppReadiness
  readonly #gate: RequestGate
  readonly #abandoned: PendingHandlers
  readonly #eventStreams: EventStreams
  readonly #http1: Http1
  readonly #http2: Http2
  readonly #siblingChecks = new Map<PortListener, SiblingCheck>()
  readonly #detachers: (() => void)[] = []
  #sweeper: NodeJS.Timeout | undefined
  /** The exchanges whose handlers were still running at the abort deadline. */
  #aborted: { exchange: Exchange; wasStreaming: boolean }[] = []
  #lost: string[] = []
  #transferringTunnels = new Map<Socket, string>()

  constructor(servers: Server[], settings: DrainSettings, context: ComponentContext) {
    const { probes, healthPaths, handOver } = settings
    this.#context = context
    this.#settings = settings
    this.#appReadiness = new AppReadiness(handOver !== undefined)
    this.#gate = new RequestGate(context, {
      probes: probes?.port === undefined ? probes : undefined,
      healthPaths,
      appReadiness: this.#appReadiness,
      // The port closes instead of answering 503, because proxies retry a refused connection and pass a 503 on.
      onLateRequest: () =>
        Promise.all([...this.#listeners.values()].map((listener) => listener.stopListeningSoon(context.timeLeft()))),
    })
    this.#abandoned = new PendingHandlers(context)
    this.#eventStreams = new EventStreams(context)
    const shared = { context, gate: this.#gate, abandoned: (exchange: Exchange) => abandon(exchange, this.#abandoned) }
    this.#http1 = new Http1(shared)
    this.#http2 = new Http2(shared)
    for (const server of servers) this.watch(server)
    this.#detachers.push(
      context.on('phase', ({ phase }) => {
        if (phase === 'close') for (const listener of this.#listeners.values()) listener.releaseCalls()
      }),
    )
    if (probes?.port !== undefined) this.probeListener = listenForProbes(probes, () => this.#readiness(servers, probes))
  }

  watch(server: Server): void {
    const unwatch = watchServer(server, this.#http1, this.#http2, this.#settings.handOver)
    const listener = new PortListener(server)
    this.#listeners.set(server, listener)
    this.#detachers.push(unwatch, () => listener.detach())
    const onListening = () => {
      const check = this.#gate.stopping ? undefined : joinSiblings(server)
      if (check) this.#siblingChecks.set(listener, check)
    }
    if (server.listening) onListening()
    else server.once('listening', onListening)
  }

  /** Stops watching the servers, with no effect on their connections. */
  detach(): void {
    for (const detach of this.#detachers) detach()
    for (const check of this.#siblingChecks.values()) check.leave()
    this.probeListener?.close()
    this.#gate.outgoing.close()
  }

  announce(): void {
    this.#gate.stopping = true
    this.#http1.announce()
    this.#http2.announce()
    for (const listener of this.#listeners.values()) listener.announce()
    this.#watchTransfers('announce')
    this.#sweeper = setInterval(() => this.#watchTransfers('drain'), DRAIN_SWEEP_MS).unref()
    for (const [listener, check] of this.#siblingChecks) {
      check.leave().then((siblingsRun) => {
        if (!siblingsRun) return
        listener.stopListening()
        this.probeListener?.close()
      })
    }
  }

  finish(): void {
    this.#http2.announce()
    const sweep = () => {
      this.#eventStreams.sweep(this.#exchanges(), 'finish')
      this.#http1.halfCloseLingering()
      this.#http2.discardUnreadUploads()
    }
    clearInterval(this.#sweeper)
    this.#sweeper = setInterval(sweep, FINISH_SWEEP_MS).unref()
    sweep()
  }

  refuse(): void {
    this.#gate.pastDrainLimit = true
  }

  *inFlight(): Iterable<string> {
    for (const exchange of this.#awaitedExchanges()) yield labelOf(exchange)
    yield* this.#workOutsideRequests()
    yield* this.#http1.transfers()
    yield* this.#http2.transfers()
    yield* this.#http1.tunnels.inFlight()
    if (this.#context.timeLeft() === 0) return
    for (const listener of this.#listeners.values()) if (listener.expectsRequest) yield 'new connection'
  }

  abort(): void {
    const unanswered = [...this.#awaitedExchanges()].filter(({ ended }) => !ended)
    this.#aborted = unanswered.map((exchange) => ({ exchange, wasStreaming: exchange.headersSent }))
    if (appHasRead(this.#context.aborting)) this.#lost = [...this.#workOutsideRequests()]
  }

  /**
   * Returns the work that the abort cost. A response that began after the abort shows by its status whether it failed.
   * A response that was already streaming just ends when its handler obeys the abort, so it counts as lost if the
   * handler may have done so.
   */
  lost(): string[] {
    const mayHaveObeyed = appHasRead(this.#context.aborting)
    const failed = this.#aborted.filter(({ exchange: { status }, wasStreaming }) =>
      wasStreaming ? mayHaveObeyed : status >= (mayHaveObeyed ? 400 : 500),
    )
    return [...failed.map(({ exchange }) => labelOf(exchange)), ...this.#lost]
  }

  cut(): void {
    this.#abandoned.cut()
    this.#http2.cut()
  }

  /**
   * Closes the ports and every connection. This runs before any resource closes, so no request can find a resource
   * closed.
   */
  async closeServers(): Promise<void> {
    clearInterval(this.#sweeper)
    this.#eventStreams.sweep(this.#exchanges(), 'finish')
    this.#gate.outgoing.close()
    this.#transferringTunnels = this.#http1.tunnels.transferring()
    for (const listener of this.#listeners.values()) listener.stopListening()
    this.#http1.closeConnections()
    this.#http2.refuseStreams()
    // Node sends the reset of a cut HTTP/2 stream a turn later. Without the reset, half a body would look complete.
    for (let turn = 0; turn < 2; turn++) await nextTurn()
    this.#http2.destroy()
  }

  /**
   * Runs after the app's clean-up, which may have closed upgraded sockets. Sockets that are still open no longer keep
   * the process alive.
   */
  async close(): Promise<void> {
    this.#lost.push(...(await this.#http1.tunnels.awaitClose(this.#transferringTunnels)))
    await Promise.all([...this.#listeners.values()].map((listener) => listener.close()))
    for (const socket of this.#sockets()) socket.unref()
  }

  release(): void {
    this.probeListener?.close()
    for (const socket of this.#sockets()) socket.destroy()
  }

  stats(): Record<string, number> {
    return {
      servedLate: this.#gate.servedLate,
      eventStreamsEnded: this.#eventStreams.ended,
      upgradedLeftOpen: this.#http1.tunnels.size,
    }
  }

  /** Samples event streams and tunnels. What they send during the drain shows whether they are in use. */
  #watchTransfers(phase: 'announce' | 'drain'): void {
    this.#eventStreams.sweep(this.#exchanges(), phase)
    this.#http1.tunnels.sample()
  }

  *#awaitedExchanges(): Iterable<Exchange> {
    for (const exchange of this.#exchanges()) {
      if (isWork(exchange) && this.#eventStreams.isAwaited(exchange)) yield exchange
    }
  }

  *#workOutsideRequests(): Iterable<string> {
    yield* this.#abandoned.inFlight()
    yield* this.#gate.outgoing.inFlight()
  }

  *#sockets(): Iterable<Socket> {
    for (const listener of this.#listeners.values()) yield* listener.sockets()
    yield* this.#http1.tunnels.sockets()
  }

  *#exchanges(): Iterable<Exchange> {
    yield* this.#http1.exchanges()
    yield* this.#http2.exchanges()
  }

  /** Resolves to the readiness reply for probes that have a port of their own. */
  async #readiness(servers: Server[], { ready }: Probes): Promise<Reply> {
    const probedAt = performance.now()
    const readiness = await this.#context.readiness()
    if (readiness.status !== 'ready') return readinessReply(readiness)
    const [server] = servers
    if (!server || !servers.every((each) => each.listening)) return readinessReply({ status: 'starting' })
    const failure =
      this.#settings.handOver && (await this.#appReadiness.failure(probedAt, () => askOverLoopback(server, ready)))
    return this.#gate.stopping ? readinessReply({ status: 'stopping' }) : (failure ?? readinessReply(readiness))
  }
}
