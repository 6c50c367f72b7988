import type { IncomingMessage } from 'node:http'
import { Server } from 'node:net'
import { invalidOption } from '../../common/errors.js'
import { unsupportedLibrary } from '../../common/libraries.js'
import { wrapMethod } from '../../common/wrap-method.js'
import type { AppListener, MessageHandlers } from './message-handlers.js'
import type { Clients } from './staggered-close.js'
import { cancelCloseTimeout, hasQueuedData, mayStillBeReading, type WebSocket } from './web-socket.js'

/** The parts of a `ws` WebSocketServer that are used. */
export interface WebSocketServer {
  readonly clients: ReadonlySet<Pick<WebSocket, 'close' | 'terminate'>>
  readonly options: { port?: number | null | undefined; clientTracking?: boolean | undefined }
  handleUpgrade: unknown
  on(event: 'connection', listener: () => void): unknown
  close(): void
}

const SERVICE_RESTART = 1012

export function wsClients(server: WebSocketServer): Clients<WebSocket> {
  if (typeof server?.handleUpgrade !== 'function') {
    throw invalidOption('webSockets takes a WebSocketServer from ws, or a Server from socket.io.')
  }
  if (!server.clients && server.options?.clientTracking === false) {
    throw invalidOption('webSockets cannot find the clients of a server with clientTracking: false. Drop that option.')
  }
  if (!(server.clients instanceof Set)) {
    throw unsupportedLibrary('webSockets', 'ws', '7.5 or later', 'its set of clients cannot be found')
  }
  // A noServer app need not emit 'connection', so only this set is sure to hold every client.
  const clients: Set<WebSocket> = server.clients
  let isPastLimit = false
  return {
    label: 'WebSocket',
    list: () => clients,
    close(socket) {
      socket.close(SERVICE_RESTART, 'service restart')
      cancelCloseTimeout(socket)
    },
    drop: (socket) => socket.terminate(),
    hasQueuedData,
    mayStillBeReading,
    follow(handlers) {
      for (const socket of clients) followSocket(socket, handlers)
      wrapMethod(clients, 'add', (add, [socket]) => {
        followSocket(socket as WebSocket, handlers)
        return add(socket)
      })
    },
    hooks: {
      attach(context) {
        // On a shared server, httpServer counts the upgrades and closes the port.
        if (typeof server.options.port !== 'number') return
        server.on('connection', (_?: unknown, request?: IncomingMessage) => {
          context.requestArrived()
          if (isPastLimit && request) closePortOf(request)
        })
      },
      refuse() {
        isPastLimit = true
      },
      // A closed ws server answers a handshake with 503 or leaves it to the app's routes, so the server closes last.
      flush: () => server.close(),
    },
  }
}

function closePortOf({ socket }: IncomingMessage): void {
  const listener: unknown = Reflect.get(socket, 'server')
  if (listener instanceof Server && listener.listening) Server.prototype.close.call(listener)
}

function followSocket(socket: WebSocket, handlers: MessageHandlers): void {
  socket.prependListener('close', () => handlers.connectionClosed(socket))
  handlers.followListeners(socket, socket)
  handlers.followReplies(socket, 'send', socket)
  followEventListeners(socket, handlers)
}

/** Maps each wrapper to the listener that the app passed. */
const originals = new WeakMap<object, unknown>()

/** Accessors for `onmessage` and its like, whose getters return the app's own listener and not the wrapper. */
const EVENT_ATTRIBUTES: PropertyDescriptorMap = Object.fromEntries(
  ['onopen', 'onmessage', 'onerror', 'onclose'].map((name) => [
    name,
    {
      configurable: true,
      get(this: object) {
        const listener = Reflect.get(Object.getPrototypeOf(this), name, this)
        return originals.get(listener) ?? listener
      },
      set(this: object, listener: unknown) {
        Reflect.set(Object.getPrototypeOf(this), name, listener, this)
      },
    },
  ]),
)

/**
 * Follows the listeners of `onmessage` and `addEventListener`. ws calls these from a listener of its own, which drops
 * their promises, so they are wrapped before ws gets them.
 */
function followEventListeners(socket: WebSocket, handlers: MessageHandlers): void {
  let wrappers: WeakMap<object, AppListener> | undefined
  function wrapperFor(type: unknown, given: unknown): unknown {
    const target = given as AppListener | { handleEvent?: AppListener } | undefined
    if (typeof target !== 'function' && !target?.handleEvent) return given
    const listener: AppListener = typeof target === 'function' ? target : (event) => target.handleEvent?.(event)
    wrappers ??= new WeakMap()
    const wrapper = wrappers.get(target) ?? handlers.followed(type, socket, listener)
    wrappers.set(target, wrapper)
    originals.set(wrapper, target)
    return wrapper
  }
  for (const name of ['addEventListener', 'removeEventListener']) {
    wrapMethod(socket, name, (call, [type, listener, ...rest]) => call(type, wrapperFor(type, listener), ...rest))
  }
  Object.defineProperties(socket, EVENT_ATTRIBUTES)
}
