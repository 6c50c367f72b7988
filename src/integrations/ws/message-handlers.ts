import type { EventEmitter } from 'node:events'
import { isAsyncFunction } from 'node:util/types'
import { wrapMethod } from '../../common/wrap-method.js'
import type { ComponentContext } from '../../lifecycle/component.js'
import type { PendingHandler } from '../../lifecycle/pending-handlers.js'
import { PendingHandlers } from '../../lifecycle/pending-handlers.js'

/** Node gives its wrapper for `once` the field `listener`. */
export type Listener = ((this: unknown, ...args: unknown[]) => unknown) & { listener?: Listener }

/** It holds no socket, since a socket may be all that keeps a forgotten handler from being collected. */
interface Connection {
  readonly listeners: Set<PendingHandler>
  readonly acknowledgements: Set<PendingHandler>
  isClosed: boolean
  /** Those that were at work at the goodbye. */
  overdue?: PendingHandler[]
}

/** The app's listeners that are at work on a message, by the client that sent it. */
export class MessageHandlers {
  /** The replies and messages that a goodbye is known to have cost. */
  readonly lost: string[] = []
  /** While set, a message that asks for an acknowledgement is not begun, since its reply might not be sent. */
  isPastLastCall = false
  readonly #pending: PendingHandlers
  readonly #connections = new WeakMap<object, Connection>()

  constructor(context: ComponentContext) {
    this.#pending = new PendingHandlers(context)
  }

  /** Follows the listeners of `emitter`, present and future. */
  followListeners(emitter: EventEmitter, client: object): void {
    const wrap = (event: string | symbol, listener: Listener) => {
      const followed = this.followed(event, client, listener)
      // Node's wrapper for `once` removes itself by identity, which no longer works inside ours.
      const wrapper: Listener = function (...args) {
        if (listener.listener) emitter.off(event, wrapper)
        return followed.apply(this, args)
      }
      // Node looks at this field in `off` and `listeners`. ws marks its own wrappers with symbols.
      return Object.assign(wrapper, listener, { listener: listener.listener ?? listener })
    }
    for (const event of emitter.eventNames()) {
      const listeners = emitter.rawListeners(event) as Listener[]
      emitter.removeAllListeners(event)
      for (const listener of listeners) emitter.on(event, wrap(event, listener))
    }
    for (const name of ['on', 'addListener', 'prependListener']) {
      wrapMethod(emitter, name, (add, [event, listener]) =>
        add(event, typeof listener === 'function' ? wrap(event as string, listener as Listener) : listener),
      )
    }
  }

  /** Wraps one listener, which is at work until its promise settles. */
  followed(event: unknown, client: object, listener: Listener): Listener {
    const handlers = this
    return function (...args) {
      const result = listener.apply(this, args)
      if (!(result instanceof Promise)) return result
      const connection = handlers.#connectionOf(client)
      const label = `handler of ${String(event)}`
      // No other code has the promise of an async function, so the one that replaces it rejects just as it would have.
      const isOurs = isAsyncFunction(listener.listener ?? listener)
      const handler = begin(connection, 'listeners', (onEnd) =>
        isOurs ? handlers.#pending.add(label, [result], onEnd) : handlers.#pending.addPromise(label, result, onEnd),
      )
      return isOurs ? result.finally(handler.end) : result
    }
  }

  /** Wraps Socket.IO's callback, which is owed until it is called or no code can call it any more. */
  followAcknowledgement(event: string, client: object, acknowledge: Listener): Listener {
    const connection = this.#connectionOf(client)
    const label = `acknowledgement of ${event}`
    const followed: Listener = (...reply) => {
      if (connection.overdue && connection.acknowledgements.has(handler)) this.lost.push(label)
      handler.end()
      return acknowledge(...reply)
    }
    const handler = begin(connection, 'acknowledgements', (onEnd) => this.#pending.add(label, [followed], onEnd))
    return followed
  }

  /** A handler that lasts as long as its socket ends with it. One that sends after that had a reply to give. */
  followReplies(socket: object, method: string, client: object): void {
    const connection = this.#connectionOf(client)
    wrapMethod(socket, method, (send, args) => {
      if (connection.isClosed && connection.overdue?.some((handler) => connection.listeners.has(handler))) {
        connection.overdue = []
        this.lost.push('reply after the goodbye')
      }
      return send(...args)
    })
  }

  areRunningFor(client: object): boolean {
    this.#pending.endSettled()
    return this.#connectionOf(client).listeners.size > 0 || this.oweAcknowledgementTo(client)
  }

  oweAcknowledgementTo(client: object): boolean {
    return this.#connectionOf(client).acknowledgements.size > 0
  }

  saidGoodbye(client: object): void {
    const connection = this.#connectionOf(client)
    connection.overdue = [...connection.listeners]
  }

  connectionClosed(client: object): void {
    const connection = this.#connectionOf(client)
    connection.isClosed = true
    for (const handler of [...connection.listeners, ...connection.acknowledgements]) handler.clientLeft()
  }

  inFlight(): Iterable<string> {
    return this.#pending.inFlight()
  }

  cut(): void {
    this.#pending.cut()
  }

  #connectionOf(client: object): Connection {
    let connection = this.#connections.get(client)
    if (!connection) {
      connection = { listeners: new Set(), acknowledgements: new Set(), isClosed: false }
      this.#connections.set(client, connection)
    }
    return connection
  }
}

/** This is a function of its own, so that the closure which outlives it holds neither a socket nor a message. */
function begin(
  connection: Connection,
  kind: 'listeners' | 'acknowledgements',
  add: (onEnd: () => void) => PendingHandler,
): PendingHandler {
  const handler = add(() => connection[kind].delete(handler))
  connection[kind].add(handler)
  if (connection.isClosed) handler.clientLeft()
  return handler
}
