// Every use of grpc-js's private fields is here. Its public API takes interceptors only in the constructor, and can
// send GOAWAY only by closing the port, which would refuse the calls of a router that is late.
import type { Http2Server, ServerHttp2Session } from 'node:http2'
import type { Server } from '@grpc/grpc-js'
import { invalidOption } from '../../common/errors.js'
import { unsupportedLibrary } from '../../common/libraries.js'
import { wrapMethod } from '../../common/wrap-method.js'

export interface GrpcHandler {
  func(call: unknown, respond?: (...args: unknown[]) => void): unknown
  readonly type: 'unary' | 'clientStream' | 'serverStream' | 'bidi'
}

export interface GrpcInternals {
  /** The server's handlers by path, such as `/shop.Orders/Place`. */
  readonly handlers: Map<string, GrpcHandler>
  readonly http2Servers: Map<Http2Server, { sessions: Set<ServerHttp2Session> }>
}

interface PrivateFields {
  handlers?: unknown
  /** From 1.10 on, each listener is kept here with its sessions. */
  http2Servers?: unknown
  /** Before 1.10, the listeners are in this list, and all their sessions are the keys of `sessions`. */
  http2ServerList?: unknown
  sessions?: unknown
}

const TRIAL_PATH = '/lameduck.Trial/Trial'

const unsupported = (what: string) =>
  unsupportedLibrary('grpcServer', '@grpc/grpc-js', '1.9 or later', `its ${what} cannot be found`)

export function internalsOf(server: Server): GrpcInternals {
  if (typeof server?.bindAsync !== 'function') throw invalidOption('grpcServer takes a Server from @grpc/grpc-js.')
  return { handlers: handlersOf(server), http2Servers: listenersOf(server as unknown as PrivateFields) }
}

/** Registers a trial method and removes it again, to check that grpc-js stores handlers as `GrpcHandler` describes. */
function handlersOf(server: Server): GrpcInternals['handlers'] {
  const { handlers } = server as unknown as PrivateFields
  if (!(handlers instanceof Map) || typeof server.unregister !== 'function') throw unsupported('handlers')
  const func = () => {}
  server.register(TRIAL_PATH, func, Buffer.from, String, 'unary')
  const stored: Partial<GrpcHandler> | undefined = handlers.get(TRIAL_PATH)
  server.unregister(TRIAL_PATH)
  if (typeof stored?.func !== 'function' || stored.type !== 'unary') throw unsupported('handlers')
  return handlers
}

/**
 * Returns a map of the server's listeners and their sessions, which stays current as both come and go. Only the
 * sessions that are open already are read from grpc-js's own records.
 */
function listenersOf({ http2Servers, http2ServerList, sessions }: PrivateFields): GrpcInternals['http2Servers'] {
  const listeners: GrpcInternals['http2Servers'] = new Map()
  function follow(listener: Http2Server | undefined, open: Iterable<ServerHttp2Session> = []): void {
    if (typeof listener?.listen !== 'function') throw unsupported('listeners')
    const own = new Set<ServerHttp2Session>()
    const add = (session: ServerHttp2Session) => own.add(session.once('close', () => own.delete(session)))
    for (const session of open) add(session)
    listeners.set(listener.on('session', add), { sessions: own })
  }

  if (http2Servers instanceof Map) {
    for (const [listener, entry] of http2Servers) {
      if (!(entry?.sessions instanceof Set)) throw unsupported('sessions')
      follow(listener, entry.sessions)
    }
    forEveryEntry(http2Servers, (_, listener) => listeners.has(listener) || follow(listener))
  } else if (Array.isArray(http2ServerList) && sessions instanceof Map) {
    // A session does not say which listener accepted it, so the open sessions are all counted under the first listener.
    for (const entry of http2ServerList) follow(entry.server, listeners.size === 0 ? sessions.keys() : [])
    wrapMethod(http2ServerList, 'push', (push, added) => {
      for (const entry of added) follow(Object(entry).server)
      return push(...added)
    })
  } else throw unsupported('listeners')
  return listeners
}

/** Visits a map's entries, present and future. */
export function forEveryEntry<Key, Value>(map: Map<Key, Value>, visit: (value: Value, key: Key) => void): void {
  map.forEach(visit)
  wrapMethod(map, 'set', (set, [key, value]) => {
    visit(value as Value, key as Key)
    return set(key, value)
  })
}
