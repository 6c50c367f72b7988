// Every use of grpc-js's private fields is here. Its public API takes interceptors only in the constructor, and can
// send GOAWAY only by closing the port, which would refuse the calls of a router that is late.
import type { Http2Server, ServerHttp2Session } from 'node:http2'
import type { Server } from '@grpc/grpc-js'
import { invalidOption } from '../../lifecycle/errors.js'

export interface Handler {
  func(call: unknown, respond?: (...args: unknown[]) => void): unknown
  readonly type: 'unary' | 'clientStream' | 'serverStream' | 'bidi'
}

export interface Internals {
  /** By path, such as `/shop.Orders/Place`. */
  readonly handlers: Map<string, Handler>
  readonly http2Servers: Map<Http2Server, { sessions: Set<ServerHttp2Session> }>
}

export function internalsOf(server: Server): Internals {
  if (typeof server?.bindAsync !== 'function') throw invalidOption('grpcServer takes a Server from @grpc/grpc-js.')
  const { handlers, http2Servers } = server as unknown as Partial<Internals>
  if (handlers instanceof Map && http2Servers instanceof Map) return { handlers, http2Servers }
  throw invalidOption('grpcServer cannot see the connections of this version of @grpc/grpc-js. Use version 1.14.')
}

/** Visits a map's entries, present and future. */
export function forEveryEntry<Key, Value>(map: Map<Key, Value>, visit: (value: Value, key: Key) => void): void {
  map.forEach(visit)
  const set = map.set.bind(map)
  map.set = (key, value) => {
    visit(value, key)
    return set(key, value)
  }
}
