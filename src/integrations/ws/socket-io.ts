import type { EventEmitter } from 'node:events'
import { unsupportedLibrary } from '../../common/libraries.js'
import { wrapMethod } from '../../common/wrap-method.js'
import type { AppListener, MessageHandlers } from './message-handlers.js'
import type { Clients } from './staggered-close.js'
import { cancelCloseTimeout, hasQueuedData, mayStillBeReading, type WebSocket } from './web-socket.js'

/** The parts of a Socket.IO server that are used. A server has no `engine` or `httpServer` until it is attached. */
export interface SocketIoServer {
  readonly engine?: object
  readonly httpServer?: EventEmitter
  of: unknown
  path(): string
}

/** An Engine.IO session: the connection under all of a client's namespaces, on any transport. */
interface EngineSession extends EventEmitter {
  readonly transport?: { socket?: Partial<WebSocket> }
  readonly writeBuffer?: { type: string }[]
  close(discard?: boolean): void
}

interface Namespace extends EventEmitter {
  readonly sockets: Map<string, NamespaceSocket>
}

interface NamespaceSocket extends EventEmitter {
  readonly conn: EngineSession
  listenersAny(): AppListener[]
}

export function isSocketIo(server: unknown): server is SocketIoServer {
  const { of, path } = (server ?? {}) as Partial<SocketIoServer>
  return typeof of === 'function' && typeof path === 'function'
}

/** Engine.IO keeps its sessions in a protected field. */
function sessionsOf({ engine, httpServer }: SocketIoServer): EngineSession[] {
  if (!engine && !httpServer) return []
  const sessions: unknown = engine && Reflect.get(engine, 'clients')
  if (sessions instanceof Map) return [...sessions.values()]
  if (typeof sessions === 'object' && sessions !== null) return Object.values(sessions)
  throw unsupportedLibrary('webSockets', 'socket.io', '4', 'its sessions cannot be found')
}

export function socketIoClients(io: SocketIoServer): Clients<EngineSession> {
  // The protected field is checked now, and again in `start`, because the server may be attached in between.
  sessionsOf(io)
  /**
   * The WebSockets of closed sessions. A session ends once its close frame is queued, while much may be left to send.
   */
  const closing = new Map<EngineSession, WebSocket>()
  const checkClosing = (session: EngineSession, check: (socket: WebSocket) => boolean) => {
    const socket = closing.get(session)
    return socket !== undefined && check(socket)
  }
  return {
    label: 'Socket.IO session',
    list: () => new Set([...sessionsOf(io), ...closing.keys()]),
    close(session) {
      const socket = webSocketOf(session)
      if (socket) {
        closing.set(session, socket)
        socket.once('close', () => closing.delete(session))
        session.once('close', () => cancelCloseTimeout(socket))
      }
      // A client treats `socket.disconnect()` as final, but reconnects after its session is closed.
      session.close()
    },
    drop(session) {
      session.close(true)
      closing.get(session)?.terminate()
    },
    hasQueuedData: (session) =>
      session.writeBuffer?.some(({ type }) => type === 'message') || checkClosing(session, hasQueuedData),
    mayStillBeReading: (session) => checkClosing(session, mayStillBeReading),
    follow: (handlers) => followNamespaces(io, handlers),
    hooks: { start: () => void sessionsOf(io) },
  }
}

function webSocketOf({ transport }: EngineSession): WebSocket | undefined {
  return typeof transport?.socket?.terminate === 'function' ? (transport.socket as WebSocket) : undefined
}

/** Follows the sockets of every namespace. Only the private map `_nsps` includes the dynamic namespaces. */
function followNamespaces(io: SocketIoServer, handlers: MessageHandlers): void {
  const namespaces: unknown = Reflect.get(io, '_nsps')
  if (!(namespaces instanceof Map))
    throw unsupportedLibrary('webSockets', 'socket.io', '4', 'its namespaces cannot be found')
  const sessions = new WeakSet<object>()
  function followSocket(socket: NamespaceSocket): void {
    const { conn } = socket
    handlers.followListeners(socket, conn)
    handlers.followReplies(socket, 'emit', conn)
    followEvents(socket, handlers)
    if (!sessions.has(conn)) conn.prependListener('close', () => handlers.connectionClosed(conn))
    sessions.add(conn)
  }
  function followNamespace(namespace: Namespace): void {
    namespace.sockets.forEach(followSocket)
    namespace.prependListener('connect', followSocket)
  }
  namespaces.forEach(followNamespace)
  wrapMethod(namespaces, 'set', (set, [name, namespace]) => {
    followNamespace(namespace as Namespace)
    return set(name, namespace)
  })
}

/**
 * Follows `onAny` listeners and acknowledgements. Socket.IO's private `onevent` receives each message, makes its
 * callback with the private `ack`, and passes both to the `onAny` listeners and the middleware. No public hook comes
 * earlier. If the two methods are missing, only the promises of ordinary listeners are followed.
 */
function followEvents(socket: NamespaceSocket, handlers: MessageHandlers): void {
  const { conn } = socket
  let event = ''
  // Socket.IO calls the `onAny` listeners from a copy made with `slice`. Wrapping only that copy leaves the list itself
  // as `offAny` and `listenersAny` expect it.
  function slice(this: AppListener[]): AppListener[] {
    Reflect.deleteProperty(this, 'slice')
    return this.map((listener) => handlers.followed(event, conn, listener))
  }
  wrapMethod(socket, 'onevent', (receive, [packet]) => {
    const { id, data } = packet as { id?: number; data?: unknown[] }
    event = typeof data?.[0] === 'object' ? 'an event' : String(data?.[0])
    if (handlers.isPastHalfTime && typeof id === 'number') return handlers.lost.push(`message ${event} (not begun)`)
    const anyListeners = socket.listenersAny()
    if (anyListeners.length > 0) Object.defineProperty(anyListeners, 'slice', { value: slice, configurable: true })
    return receive(packet)
  })
  wrapMethod(socket, 'ack', (create, args) =>
    handlers.followAcknowledgement(event, conn, create(...args) as AppListener),
  )
}
