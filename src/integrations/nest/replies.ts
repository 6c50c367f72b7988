import type { EventEmitter } from 'node:events'
import { LameduckError } from '../../common/errors.js'
import type { ComponentContext } from '../../lifecycle/component.js'
import { PendingHandlers } from '../../lifecycle/pending-handlers.js'
import { HANDLER_WAIT_SHARE } from '../ws/component.js'
import type { RunningCall, RunningCalls } from './calls.js'
import { hasMethod } from './internals.js'

export interface ClientMessage {
  label: string
  connection: object
  isOpen(): boolean
  /** Returns true if the client is owed a reply, given the handler's result. */
  isAnswered(result: unknown): boolean
}

interface ConnectionCalls {
  readonly running: Set<RunningCall>
  repliesOwed: number
}

/**
 * Knows which connections still wait for a reply from a Nest handler, so that each gets its goodbye at a moment when it
 * waits for none. A client that never pauses has no such moment. Once half of the time after the drain has passed, new
 * messages therefore no longer delay the goodbye, and a reply that then cannot be sent fails the stop.
 *
 * A Nest handler's end is known exactly, so a message that came before half time may delay the goodbye until the cut.
 * `MessageHandlers` cannot allow that, because a plain listener may last as long as its socket.
 */
export class Replies {
  readonly #calls: RunningCalls
  readonly #context: ComponentContext
  readonly #abandoned: PendingHandlers
  readonly #connections = new WeakMap<object, ConnectionCalls>()
  #halfTimeAt: number | undefined
  #isCut = false

  constructor(calls: RunningCalls, context: ComponentContext) {
    this.#calls = calls
    this.#context = context
    this.#abandoned = new PendingHandlers(context)
  }

  finish(): void {
    this.#halfTimeAt = performance.now() + this.#context.timeLeft() * (1 - HANDLER_WAIT_SHARE)
  }

  get isPastHalfTime(): boolean {
    return this.#halfTimeAt !== undefined && performance.now() >= this.#halfTimeAt
  }

  areOwedTo(connection: object): boolean {
    return !this.#isCut && Boolean(this.#connections.get(connection)?.repliesOwed)
  }

  /** Calls the handler of a message, as `RunningCalls.follow` does. */
  follow({ label, connection, isOpen, isAnswered }: ClientMessage, handler: () => unknown): unknown {
    const cameAfterGoodbye = this.#halfTimeAt !== undefined && !isOpen()
    if (cameAfterGoodbye || this.isPastHalfTime) {
      return this.#calls.follow(label, handler, (result) => {
        if (!isAnswered(result) || isOpen()) return
        const problem = `the reply to ${label} was lost, because its connection was closed`
        this.#context.fail(new LameduckError('LAMEDUCK_REPLY_LOST', problem))
      })
    }
    const calls = this.#callsOf(connection)
    calls.repliesOwed++
    return this.followCall(label, connection, handler, () => calls.repliesOwed--)
  }

  /** Follows a call that is made for a connection. If the connection closes first, the call counts as abandoned. */
  followCall(label: string, connection: object, handler: () => unknown, ended?: () => void): unknown {
    const { running } = this.#callsOf(connection)
    let followed: RunningCall
    const begin = (call: RunningCall) => {
      followed = call
      running.add(call)
      return handler()
    }
    return this.#calls.follow(label, begin, () => {
      running.delete(followed)
      ended?.()
    })
  }

  *inFlight(): Iterable<string> {
    yield* this.#calls.labels()
    yield* this.#abandoned.inFlight()
  }

  cut(): void {
    this.#isCut = true
    this.#calls.cut()
    this.#abandoned.cut()
  }

  #callsOf(connection: object): ConnectionCalls {
    const known = this.#connections.get(connection)
    if (known) return known
    const calls: ConnectionCalls = { running: new Set(), repliesOwed: 0 }
    this.#connections.set(connection, calls)
    // The client of a custom adapter need not be an emitter. Its calls are then waited for until they end.
    if (!hasMethod(connection, 'once')) return calls
    const emitter = connection as EventEmitter
    emitter.once('close', () => {
      for (const call of calls.running) this.#calls.abandon(call, this.#abandoned)
      calls.running.clear()
      calls.repliesOwed = 0
    })
    return calls
  }
}
