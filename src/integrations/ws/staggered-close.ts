import type { Component, ComponentContext } from '../../lifecycle/component.js'
import { idleAfterMs } from '../../lifecycle/progress.js'
import type { MessageHandlers } from './message-handlers.js'

/** The long-lived connections of one library's server. */
export interface Clients<Client> {
  /** The report's name for one connection. */
  readonly label: string
  /** The hooks of the stop that this library needs besides the goodbye. */
  readonly hooks: Pick<Component, 'attach' | 'start' | 'refuse' | 'flush'>
  list(): Iterable<Client>
  /** Makes `handlers` follow the listeners of every client, present and future. */
  follow?(handlers: MessageHandlers): void
  /** Says goodbye in a way that lets the client reconnect. */
  close(client: Client): void
  /** Destroys the connection without waiting for the client's answer. */
  drop(client: Client): void
  /** Returns true if messages for the client have not left this process yet. */
  hasQueuedData?(client: Client): boolean
  /** Returns true if the client has been sent so much data that the kernel may still hold some. */
  mayStillBeReading?(client: Client): boolean
}

const SWEEP_INTERVAL_MS = 10
/** A client that has only its goodbye left to read loses nothing if it is dropped after this long. */
const CLOSE_ANSWER_WAIT_MS = 1000
/** The stop waits this long for a dropped client's close event, whose listeners may still need the database. */
const CLOSE_EVENT_WAIT_MS = 100
/** A few clients can safely reconnect at once, so the spread grows with the number of clients. */
const SPREAD_PER_CLIENT_MS = 10

/** What happens to a client next, and when by `performance.now()`. */
interface NextStep {
  next: 'close' | 'drop' | 'nothing'
  at: number
}

/**
 * Closes each client at a random moment, so that the clients do not all reconnect at once. A client that has been sent
 * everything and does not answer the close is dropped.
 */
export class StaggeredClose<Client extends object> {
  closed = 0
  unanswered = 0
  readonly #clients: Clients<Client>
  readonly #mustWait: (client: Client) => boolean
  readonly #nextSteps = new WeakMap<Client, NextStep>()
  #context: ComponentContext | undefined
  #sweeper: NodeJS.Timeout | undefined

  /** A client's goodbye is delayed for as long as `mustWait` returns true for the client. */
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

  /** Past the abort deadline only queued data counts as work, so a client that merely does not answer fails no stop. */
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

  /** Closes every remaining client in the first pass, and drops it in the second without waiting for an answer. */
  end(): void {
    clearInterval(this.#sweeper)
    for (let pass = 0; pass < 2; pass++) for (const client of this.#clients.list()) this.#advance(client)
  }

  #sweep(now: number): void {
    for (const client of this.#clients.list()) {
      // A client with no step was not listed when the closes were planned, and is due at once.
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
