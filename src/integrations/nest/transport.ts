import { patch, requireMethods } from './internals.js'

/** The `Server` class of @nestjs/microservices, which every transport extends. */
export interface Transport {
  getHandlers(): Map<string, TransportHandler>
  /** When the RabbitMQ transport starts to listen, it copies here the handlers whose patterns have wildcards. */
  wildcardHandlers?: Map<string, TransportHandler>
  close(): unknown
}

interface TransportHandler {
  (...args: unknown[]): unknown
  isEventHandler?: boolean
}

export interface TransportCall {
  label: string
  /** True for an event, whose sender waits for no reply. */
  isEvent: boolean
  /** The transport's context for this message, such as a TcpContext. */
  rpcContext: unknown
  run(): unknown
}

/** Puts `wrapper` in front of each of a transport's handlers, present and future. */
export function wrapHandlers(transport: Transport, wrapper: (call: TransportCall) => unknown): void {
  requireMethods('@nestjs/microservices', transport, 'getHandlers')
  const wrapped = new WeakMap<TransportHandler, TransportHandler>()

  // Nest keeps properties on a handler, and chains the handlers of one event through them. A proxy shares the
  // properties with the handler, which a wrapping function would not.
  const wrap = (pattern: string, handler: TransportHandler) =>
    new Proxy(handler, {
      apply(_, self, args) {
        const isEvent = Boolean(handler.isEventHandler)
        const label = `${isEvent ? 'event' : 'message'} ${pattern}`
        return wrapper({ label, isEvent, rpcContext: args[1], run: () => handler.apply(self, args) })
      },
    })

  function wrapAll(): void {
    for (const handlers of [
      transport.getHandlers(),
      transport.wildcardHandlers ?? new Map<string, TransportHandler>(),
    ]) {
      for (const [pattern, handler] of handlers) {
        const proxy = wrapped.get(handler) ?? wrap(pattern, handler)
        wrapped.set(handler, proxy).set(proxy, proxy)
        handlers.set(pattern, proxy)
      }
    }
  }

  patch('@nestjs/microservices', transport, 'addHandler', (add, args) => {
    add(...args)
    wrapAll()
  })
  wrapAll()
}
