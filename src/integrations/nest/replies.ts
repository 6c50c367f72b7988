import { LameduckError } from '../../common/errors.js'
import type { ComponentContext } from '../../lifecycle/component.js'
import type { RunningCalls } from './calls.js'

export interface ClientMessage {
  label: string
  connection: object
  isOpen(): boolean
  /** Whether the client is owed a reply, given what the handler returned. */
  isAnswered(result: unknown): boolean
}

export function replyLost(label: string): LameduckError {
  return new LameduckError('LAMEDUCK_REPLY_LOST', `the reply to ${label} was lost, because its connection was closed`)
}

/**
 * Knows which connections still wait for a reply, so that each gets its goodbye at a moment when it waits for none.
 * A client that never pauses has no such moment. Its messages therefore stop holding the connection once half of the
 * finish phase has passed, and a reply that then cannot be sent fails the stop.
 */
export class Replies {
  readonly #calls: RunningCalls
  readonly #context: ComponentContext
  readonly #owed = new Map<object, number>()
  #halfTimeAt: number | undefined

  constructor(calls: RunningCalls, context: ComponentContext) {
    this.#calls = calls
    this.#context = context
  }

  finish(): void {
    this.#halfTimeAt = performance.now() + this.#context.timeLeft() / 2
  }

  get isPastHalfTime(): boolean {
    return this.#halfTimeAt !== undefined && performance.now() >= this.#halfTimeAt
  }

  get areOwed(): boolean {
    return this.#owed.size > 0
  }

  areOwedTo(connection: object): boolean {
    return this.#owed.has(connection)
  }

  follow({ label, connection, isOpen, isAnswered }: ClientMessage, handler: () => unknown): unknown {
    const crossedGoodbye = this.#halfTimeAt !== undefined && !isOpen()
    if (crossedGoodbye || this.isPastHalfTime) {
      return this.#calls.follow(label, handler, (result) => {
        if (isAnswered(result) && !isOpen()) this.#context.fail(replyLost(label))
      })
    }
    this.#count(connection, 1)
    return this.#calls.follow(label, handler, () => this.#count(connection, -1))
  }

  cut(): void {
    this.#owed.clear()
    this.#calls.cut()
  }

  #count(connection: object, change: number): void {
    const owed = (this.#owed.get(connection) ?? 0) + change
    if (owed > 0) this.#owed.set(connection, owed)
    else this.#owed.delete(connection)
  }
}
