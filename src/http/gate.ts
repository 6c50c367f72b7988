import type { IncomingMessage } from 'node:http'
import { performance } from 'node:perf_hooks'
import type { ComponentContext } from '../lifecycle/component.js'
import { AppReadiness } from './app-readiness.js'
import { type Exchange, hasPath, type Reply } from './exchange.js'
import { OutgoingCalls } from './outgoing.js'
import { LIVE_REPLY, type Probes, readinessReply } from './probes.js'
import { isTraffic } from './traffic.js'

/** Before the stop, arrivals only gauge the rate, and any rate above one in this many milliseconds drains alike. */
const COUNT_INTERVAL = 10

interface GateOptions {
  /** The probes on the app's own port. */
  probes?: Probes | undefined
  /** More paths whose requests are not traffic. */
  healthPaths?: readonly string[]
  appReadiness?: AppReadiness
  /** Called for each real request that arrives past the drain limit. Requests wait for a promise that it returns. */
  onLateRequest?(): Promise<unknown> | undefined
}

/** Sees each request of both protocols first. It answers the probes, and counts the rest, which all go to the app. */
export class Gate {
  stopping = false
  pastLimit = false
  servedLate = 0
  readonly outgoing: OutgoingCalls
  #countFrom = 0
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

  /** The path of nearly every request: if true, it goes to the app with no more ado. */
  isFastPath(request: IncomingMessage): boolean {
    const { url = '' } = request
    if (this.stopping || this.#isProbe(url)) return false
    // A timer would spare this reading of the clock, but waking an idle process for it costs as much.
    const now = performance.now()
    this.outgoing.latestRequestAt = now
    if (now >= this.#countFrom && this.noteArrival(request, now)) this.#countFrom = now + COUNT_INTERVAL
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
    // Handlers would slow the turns that empty the kernel's queue, and a busy server would never reach its end.
    return this.#portsClosed?.then(() => true) ?? true
  }

  /** Returns whether the request is traffic. */
  noteArrival({ method, url = '', headers }: Pick<IncomingMessage, 'method' | 'url' | 'headers'>, now = performance.now()): boolean {
    this.outgoing.latestRequestAt = now
    if (!isTraffic(method, url, headers['user-agent'], this.#options.healthPaths)) return false
    this.#context.requestArrived()
    this.outgoing.lastTrafficAt = now
    if (this.pastLimit) {
      this.servedLate++
      this.#portsClosed = this.#options.onLateRequest?.()
    }
    return true
  }

  async #answerReadiness(exchange: Exchange, { answeredBy }: Probes, askApp: () => Promise<Reply>): Promise<boolean> {
    const probedAt = performance.now()
    const readiness = await this.#context.readiness()
    const ready = readiness.status === 'ready'
    if (ready && answeredBy === 'app') return true
    const objection =
      ready && answeredBy === undefined ? await this.#appReadiness.objection(probedAt, askApp) : undefined
    // The signal may have come while the app was answering.
    exchange.reply(this.stopping ? readinessReply({ status: 'stopping' }) : (objection ?? readinessReply(readiness)))
    return false
  }

  #isProbe(url: string): boolean {
    const probes = this.#probes
    return probes !== undefined && (hasPath(url, probes.live) || hasPath(url, probes.ready))
  }
}
