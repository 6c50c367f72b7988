import type { IncomingMessage } from 'node:http'
import { performance } from 'node:perf_hooks'
import type { ComponentContext } from '../lifecycle/component.js'
import { AppReadiness } from './app-readiness.js'
import { type Exchange, hasPath, type Reply } from './exchange.js'
import { OutgoingCalls } from './outgoing.js'
import { LIVE_REPLY, type Probes, readinessReply } from './probes.js'
import { isTraffic } from './traffic.js'

/**
 * Before the stop, only the first few arrivals of each period are counted, so a busy server spends nothing on the rest.
 * The count only estimates the request rate. Seven in 150 ms is the rate at which the drain already needs no more than
 * its minimum silence.
 */
const COUNT_PERIOD_MS = 150
const MAX_COUNTED_PER_PERIOD = 7

/** The parts of a drain that its HTTP/1.1 side and its HTTP/2 side share. */
export interface DrainContext {
  readonly context: ComponentContext
  readonly gate: RequestGate
  /** Called when a client has left before its handler answered. */
  abandoned(exchange: Exchange): void
}

interface GateOptions {
  /** The probes, if they are served on the app's own port. */
  probes?: Probes | undefined
  /** More paths whose requests are not traffic. */
  healthPaths?: readonly string[]
  appReadiness?: AppReadiness
  /**
   * Called for each request that is traffic and arrives past the drain limit. Requests wait for the promise that it
   * returns.
   */
  onLateRequest?(): Promise<unknown> | undefined
}

/**
 * Sees each request of both protocols before the app does. It answers probes, and counts the other requests, which all
 * go to the app.
 */
export class RequestGate {
  stopping = false
  pastDrainLimit = false
  servedLate = 0
  readonly outgoing: OutgoingCalls
  #periodEndsAt = 0
  #countedInPeriod = 0
  #portsClosed: Promise<unknown> | undefined
  readonly #context: ComponentContext
  readonly #options: GateOptions
  readonly #probes: Probes | undefined
  readonly #appReadiness: AppReadiness

  constructor(context: ComponentContext, options: GateOptions = {}) {
    this.#context = context
    this.#options = options
    this.#probes = options.probes
    this.#appReadiness = options.appReadiness ?? new AppReadiness(false)
    this.outgoing = new OutgoingCalls(context)
  }

  /**
   * Returns true if the request can go straight to the app with no record. Before the stop, every request but a probe
   * can, and a sample of those is counted.
   */
  isFastPath(request: IncomingMessage): boolean {
    if (this.stopping || this.#isProbe(request.url ?? '')) return false
    if (this.#countedInPeriod < MAX_COUNTED_PER_PERIOD) this.#countInPeriod(request)
    return true
  }

  /**
   * Returns true if the caller is to hand the request to the app now, false if it has been answered, or a promise of
   * either. `askApp` gets the app's answer to a probe.
   */
  admit(exchange: Exchange, askApp: () => Promise<Reply>): boolean | Promise<boolean> {
    const { url } = exchange
    const probes = this.#probes
    if (probes && this.#isProbe(url)) {
      exchange.isProbe = true
      const forApp = probes.answeredBy === 'app'
      if (hasPath(url, probes.ready)) return this.#answerReadiness(exchange, probes, askApp)
      if (!forApp) exchange.reply(LIVE_REPLY)
      return forApp
    }

    this.noteArrival(exchange)
    // A late request waits until the ports have closed. Running handlers would slow the emptying of the kernel's accept
    // queue, and a busy server would never get to the end of that queue.
    return this.#portsClosed?.then(() => true) ?? true
  }

  /** Tells the lifecycle of a request if it is traffic, and returns whether it is. */
  noteArrival(
    { method, url = '', headers }: Pick<IncomingMessage, 'method' | 'url' | 'headers'>,
    now = performance.now(),
  ): boolean {
    this.outgoing.latestRequestAt = now
    if (!isTraffic(method, url, headers['user-agent'], this.#options.healthPaths)) return false
    this.#context.requestArrived()
    this.outgoing.lastTrafficAt = now
    if (this.pastDrainLimit) {
      this.servedLate++
      this.#portsClosed = this.#options.onLateRequest?.()
    }
    return true
  }

  #countInPeriod(request: IncomingMessage): void {
    const now = performance.now()
    if (!this.noteArrival(request, now)) return
    if (now >= this.#periodEndsAt) {
      this.#periodEndsAt = now + COUNT_PERIOD_MS
      this.#countedInPeriod = 0
    }
    if (++this.#countedInPeriod < MAX_COUNTED_PER_PERIOD) return
    // A timer ends a full period, so that the requests until then need not read the clock.
    const endPeriod = () => {
      this.#periodEndsAt = 0
      this.#countedInPeriod = 0
    }
    setTimeout(endPeriod, Math.ceil(this.#periodEndsAt - now)).unref()
  }

  async #answerReadiness(exchange: Exchange, { answeredBy }: Probes, askApp: () => Promise<Reply>): Promise<boolean> {
    const probedAt = performance.now()
    const readiness = await this.#context.readiness()
    const ready = readiness.status === 'ready'
    if (ready && answeredBy === 'app') return true
    const failure = ready && answeredBy === undefined ? await this.#appReadiness.failure(probedAt, askApp) : undefined
    // The signal may have come while the app was answering.
    exchange.reply(this.stopping ? readinessReply({ status: 'stopping' }) : (failure ?? readinessReply(readiness)))
    return false
  }

  #isProbe(url: string): boolean {
    const probes = this.#probes
    return probes !== undefined && (hasPath(url, probes.live) || hasPath(url, probes.ready))
  }
}
