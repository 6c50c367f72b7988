import type { EventEmitter } from 'node:events'
import { isAsyncFunction } from 'node:util/types'
import { wrapMethod } from '../../common/wrap-method.js'
import type { ComponentContext } from '../../lifecycle/component.js'
import type { PendingHandler } from '../../lifecycle/pending-handlers.js'
import { PendingHandlers } from '../../lifecycle/pending-handlers.js'

/** A listener on a socket. Node's wrapper for `once` keeps the app's own function in the field `listener`. */
export type AppListener = ((this: unknown, ...args: unknown[]) => unknown) & { listener?: AppListener }

/**
 * The unfinished work of one connection. It must not refer to the socket, because a socket may be all that keeps a
 * forgotten handler from being garbage-collected.
 */
interface ConnectionWork {
  readonly listeners: Set<PendingHandler>
  readonly acknowledgements: Set<PendingHandler>
  isClosed: boolean
  /** The listeners that were running when the client got its goodbye. Undefined before the goodbye. */
  runningAtGoodbye?: PendingHandler[]
}

/** Tracks the app's listeners that are handling a message, by the client that sent the message. */
export class MessageHandlers {
  /** The replies and messages that a goodbye is known to have cost. */
  readonly lost: string[] = []
  /** While true, a message that asks for an acknowledgement is not handled, because its reply might not be sent. */
  isPastHalfTime = false
  readonly #pending: PendingHandlers
  readonly #connections = new WeakMap<object, ConnectionWork>()

  constructor(context: ComponentContext) {
    this.#pending = new PendingHandlers(context)
  }

  /** Follows the listeners of `emitter`, present and future. */
  followListeners(emitter: EventEmitter, client: object): void {
    const wrap = (event: string | symbol, listener: AppListener) => {
      const followed = this.followed(event, client, listener)
      // Node's wrapper for `once` removes itself by identity, which fails once this wrapper is registered in its place.
      const wrapper: AppListener = function (...args) {
        if (listener.listener) emitter.off(event, wrapper)
        return followed.apply(this, args)
      }
      // Node reads the field `listener` in `off` and `listeners`. The symbols that ws marks its wrappers with are
      // copied too.
      return Object.assign(wrapper, listener, { listener: listener.listener ?? listener })
    }
    for (const event of emitter.eventNames()) {
      const listeners = emitter.rawListeners(event) as AppListener[]
      emitter.removeAllListeners(event)
      for (const listener of listeners) emitter.on(event, wrap(event, listener))
    }
    for (const name of ['on', 'addListener', 'prependListener']) {
      wrapMethod(emitter, name, (add, [event, listener]) =>
        add(event, typeof listener === 'function' ? wrap(event as string, listener as AppListener) : listener),
      )
    }
  }

  /** Wraps one listener. Each call of the listener counts as running until its promise settles. */
  followed(event: unknown, client: object, listener: AppListener): AppListener {
    const handlers = this
    return function (...args) {
      const result = listener.apply(this, args)
      if (!(result instanceof Promise)) return result
      const connection = handlers.#connectionOf(client)
      const label = `handler of ${String(event)}`
      // No other code holds the promise of an async function, so a derived promise can replace it and rejects in the
      // same way. Any other promise may be shared, and gets no callback.
      const ownsPromise = isAsyncFunction(listener.listener ?? listener)
      const handler = begin(connection, 'listeners', (onEnd) =>
        ownsPromise
          ? handlers.#pending.add(label, [result], onEnd)
          : handlers.#pending.addPromise(label, result, onEnd),
      )
      return ownsPromise ? result.finally(handler.end) : result
    }
  }

  /**
   * Wraps Socket.IO's acknowledgement callback. The reply is owed until the callback is called or garbage-collected.
   */
  followAcknowledgement(event: string, client: object, acknowledge: AppListener): AppListener {
    const connection = this.#connectionOf(client)
    const label = `acknowledgement of ${event}`
    const followed: AppListener = (...reply) => {
      if (connection.runningAtGoodbye && connection.acknowledgements.has(handler)) this.lost.push(label)
      handler.end()
      return acknowledge(...reply)
    }
    const handler = begin(connection, 'acknowledgements', (onEnd) => this.#pending.add(label, [followed], onEnd))
    return followed
  }

  /**
   * Records a lost reply if the app sends on a closed socket while a handler from before the goodbye still runs. A
   * handler that merely lasts as long as its socket ends without sending.
   */
  followReplies(socket: object, method: string, client: object): void {
    const connection = this.#connectionOf(client)
    wrapMethod(socket, method, (send, args) => {
      if (connection.isClosed && connection.runningAtGoodbye?.some((handler) => connection.listeners.has(handler))) {
        connection.runningAtGoodbye = []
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
    connection.runningAtGoodbye = [...connection.listeners]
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

  #connectionOf(client: object): ConnectionWork {
    let connection = this.#connections.get(client)
    if (!connection) {
      connection = { listeners: new Set(), acknowledgements: new Set(), isClosed: false }
      this.#connections.set(client, connection)
    }
    return connection
  }
}

/**
 * Records a pending handler on its connection. The function stands apart from its callers so that its long-lived
 * closure holds neither a socket nor a message.
 */
function begin(
  connection: ConnectionWork,
  kind: 'listeners' | 'acknowledgements',
  add: (onEnd: () => void) => PendingHandler,
): PendingHandler {
  const handler = add(() => connection[kind].delete(handler))
  connection[kind].add(handler)
  if (connection.isClosed) handler.clientLeft()
  return handler
}
