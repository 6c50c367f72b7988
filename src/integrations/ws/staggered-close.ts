import type { Component, ComponentContext } from '../../lifecycle/component.js'
import { idleAfterMs } from '../../lifecycle/progress.js'
import type { MessageHandlers } from './message-handlers.js'

/** The long-lived connections of one library's server. */
export interface Clients<Client> {
  readonly label: string
  /** What else this library needs from the stop. */
  readonly hooks: Pick<Component, 'attach' | 'start' | 'refuse' | 'flush'>
  list(): Iterable<Client>
  /** Has `handlers` follow the listeners of every client, present and future. */
  follow?(handlers: MessageHandlers): void
  /** Says goodbye in a way that lets the client reconnect. */
  close(client: Client): void
  drop(client: Client): void
  /** Whether messages for it have not left this process yet. */
  hasQueuedData?(client: Client): boolean
  /** Whether it has been sent so much that the kernel may still hold some of it. */
  mayStillBeReading?(client: Client): boolean
}

const SWEEP_INTERVAL_MS = 10
/** A client that has nothing to read but its goodbye loses nothing if it is dropped after this long. */
const CLOSE_ANSWER_WAIT_MS = 1000
/** A dropped client leaves the list at its close event, whose listeners may still need the database. */
const CLOSE_EVENT_WAIT_MS = 100
/** A handful of clients is no stampede, so the spread grows with their number. */
const SPREAD_PER_CLIENT_MS = 10

interface NextStep {
  next: 'close' | 'drop' | 'nothing'
  at: number
}

/** Closes each client at a random moment, and drops those that have been sent everything and do not answer. */
export class StaggeredClose<Client extends object> {
  closed = 0
  unanswered = 0
  readonly #clients: Clients<Client>
  readonly #mustWait: (client: Client) => boolean
  readonly #nextSteps = new WeakMap<Client, NextStep>()
  #context: ComponentContext | undefined
  #sweeper: NodeJS.Timeout | undefined

  /** A client's goodbye is put off for as long as `mustWait` holds. */
  constructor(clients: Clients<Client>, mustWait: (client: Client) => boolean = () => false) {
    this.#clients = clients
    this.#mustWait = mustWait
  }

  begin(maxSpreadMs: number, context: ComponentContext): void {
    const clients = [...this.#clients.list()]
    const spreadMs = Math.min(maxSpreadMs, clients.length * SPREAD_PER_CLIENT_MS, context.timeLeft() / 3)
    const now = performance.now()
    for (const client of clients) this.#nextSteps.set(client, { next: 'close', at: now + Math.random() * spreadMs })
    this.#context = context
    this.#sweeper = setInterval(() => this.#sweep(performance.now()), SWEEP_INTERVAL_MS).unref()
  }

  /** Past the abort deadline only queued data is work, so a client that merely does not answer fails no stop. */
  *inFlight(): Iterable<string> {
    const { label } = this.#clients
    const hasTime = this.#context?.timeLeft() !== 0
    for (const client of this.#clients.list()) {
      const step = this.#nextSteps.get(client)
      if (step?.next === 'nothing') {
        if (hasTime && performance.now() < step.at) yield label
      } else if (this.#clients.hasQueuedData?.(client)) yield `${label} with unsent data`
      else if (hasTime) yield label
    }
  }

  /** Whoever is left gets the goodbye, and no time to answer it. */
  end(): void {
    clearInterval(this.#sweeper)
    for (let pass = 0; pass < 2; pass++) for (const client of this.#clients.list()) this.#advance(client)
  }

  #sweep(now: number): void {
    for (const client of this.#clients.list()) {
      // One that has no turn came after the drain, and is due at once.
      const step = this.#nextSteps.get(client) ?? { next: 'close', at: now }
      if (step.next === 'drop' && this.#clients.hasQueuedData?.(client)) step.at = now + this.#answerWaitMs(client)
      else if (step.at <= now && !(step.next === 'close' && this.#mustWait(client))) this.#advance(client)
    }
  }

  #advance(client: Client): void {
    const next = this.#nextSteps.get(client)?.next ?? 'close'
    if (next === 'close') {
      this.#nextSteps.set(client, { next: 'drop', at: performance.now() + this.#answerWaitMs(client) })
      this.closed++
      this.#clients.close(client)
    } else if (next === 'drop') {
      this.#nextSteps.set(client, { next: 'nothing', at: performance.now() + CLOSE_EVENT_WAIT_MS })
      this.unanswered++
      this.#clients.drop(client)
    }
  }

  #answerWaitMs(client: Client): number {
    if (!this.#context) return 0
    const idleAfter = idleAfterMs(this.#context.budget)
    return this.#clients.mayStillBeReading?.(client) ? idleAfter : Math.min(CLOSE_ANSWER_WAIT_MS, idleAfter)
  }
}
