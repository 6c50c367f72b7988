import type { ComponentContext } from '../lifecycle/component.js'
import type { Readiness } from '../lifecycle/readiness.js'
import { asksOnlyForEvents, emptyStream } from './event-streams.js'
import { type Exchange, jsonReply, pathOf } from './exchange.js'
import { LIVE_REPLY, type Probes, readinessReply } from './probes.js'
import { isTraffic } from './traffic.js'

const REFUSAL = jsonReply(503, { status: 'stopping' }, { 'retry-after': '1' })

/** Decides, for both protocols, whether a request reaches the app or is answered here. */
export class Gate {
  stopping = false
  drained = false
  refusing = false
  refused = 0
  readonly #context: ComponentContext
  readonly #probes: Probes | undefined

  /** `probes` are those on the app's own port. */
  constructor(context: ComponentContext, probes: Probes | undefined) {
    this.#context = context
    this.#probes = probes
  }

  /**
   * Returns true if the caller is to hand the request to the app now, false if it has been answered, or a promise of
   * either. `begunInTime` says that its first byte came before the refusal.
   */
  admit(exchange: Exchange, begunInTime: boolean): boolean | Promise<boolean> {
    const path = pathOf(exchange.url)
    const probes = this.#probes
    if (probes !== undefined && (path === probes.live || path === probes.ready)) {
      exchange.isProbe = true
      const forApp = probes.answeredBy === 'app'
      if (path === probes.ready) return this.#context.readiness().then((now) => answerReadiness(exchange, now, forApp))
      if (!forApp) exchange.reply(LIVE_REPLY)
      return forApp
    }

    const counts = this.noteArrival(path, exchange.headers['user-agent'])
    if (!this.stopping) return true
    const refusing = this.refusing && !begunInTime
    if ((this.drained || refusing) && asksOnlyForEvents(exchange)) exchange.reply(emptyStream(exchange))
    else if (refusing) {
      if (counts) this.refused++
      exchange.reply(REFUSAL)
    } else return true
    return false
  }

  noteArrival(path: string, userAgent: string | undefined): boolean {
    const counts = isTraffic(path, userAgent)
    if (counts) this.#context.requestArrived()
    return counts
  }
}

function answerReadiness(exchange: Exchange, readiness: Readiness, forApp: boolean): boolean {
  if (forApp && readiness.status === 'ready') return true
  exchange.reply(readinessReply(readiness))
  return false
}
