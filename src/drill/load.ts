import { exchange } from './exchange.js'
import type { Plan } from './plan.js'
import { RequestLog } from './request-log.js'
import type { Router } from './router.js'
import type { Clock } from './timeline.js'

/** Its multiples spread evenly and have no period, so no path falls into step with one of the router's routes. */
const GOLDEN_RATIO = (1 + Math.sqrt(5)) / 2

/** Open-loop load: each request leaves when it is due, whatever became of those before it. */
export class Load {
  readonly requests = new RequestLog()
  readonly #plan: Plan
  readonly #router: Router
  readonly #clock: Clock
  readonly #inFlight = new Set<Promise<void>>()
  #timer: NodeJS.Timeout | undefined

  constructor(plan: Plan, router: Router, clock: Clock) {
    this.#plan = plan
    this.#router = router
    this.#clock = clock
  }

  start(): void {
    const began = this.#clock()
    let sent = 0
    const nextDue = () => began + (sent * 1000) / this.#plan.rate
    const sendDue = () => {
      // Read once, or a rate that cannot be kept up would never let the event loop turn.
      const now = this.#clock()
      while (nextDue() <= now) this.#send(sent++)
      this.#timer = setTimeout(sendDue, nextDue() - now)
    }
    sendDue()
  }

  /** Sends no more, and resolves when every request sent is in the log. */
  async stop(): Promise<void> {
    clearTimeout(this.#timer)
    await Promise.all(this.#inFlight)
  }

  #send(serial: number): void {
    const { paths, requestTimeout } = this.#plan
    const { replica, connection, dispatcher } = this.#router.pick()
    const path = Math.floor(((serial * GOLDEN_RATIO) % 1) * paths.length)
    const sentAt = this.#clock()
    const logged = exchange(dispatcher, paths[path] ?? '/', requestTimeout).then(({ ending, status }) => {
      this.requests.add({ sentAt, endedAt: this.#clock(), replica, path, connection, ending, status })
      this.#inFlight.delete(logged)
    })
    this.#inFlight.add(logged)
  }
}
