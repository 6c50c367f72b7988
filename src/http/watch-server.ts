import type { IncomingMessage, ServerResponse } from 'node:http'
import type { Http2ServerResponse, IncomingHttpHeaders, ServerHttp2Session, ServerHttp2Stream } from 'node:http2'
import type { Server, Socket } from 'node:net'
import type { TLSSocket } from 'node:tls'
import { claimServer } from './claim.js'
import type { Http1 } from './http1.js'
import type { Http2 } from './http2.js'
import { intercept } from './intercept.js'

const NODE_KEEP_ALIVE_MS = 5000
/**
 * Load balancers pool connections for 60 s. With a longer timeout here, the balancer closes first, and never reuses a
 * connection that the server is closing.
 */
export const KEEP_ALIVE_MS = 65_000

/**
 * Routes a server's events to `http1` or `http2` before the app's listeners see them. `handOver` is passed to
 * `claimServer`. Returns a function that ends the watch.
 */
export function watchServer(server: Server, http1: Http1, http2: Http2, handOver?: () => void): () => void {
  claimServer(server, handOver)
  if (Reflect.get(server, 'keepAliveTimeout') === NODE_KEEP_ALIVE_MS) {
    Reflect.set(server, 'keepAliveTimeout', KEEP_ALIVE_MS)
  }

  // The kind of server is told by its methods, so that a plain HTTP service does not load the TLS and HTTP/2 modules.
  const secure = 'setSecureContext' in server
  const speaksHttp2 = 'updateSettings' in server
  const isHttp2 = (request: IncomingMessage) => speaksHttp2 && 'stream' in request
  let newestSocket: Socket | undefined
  const connectionEvent = secure ? 'secureConnection' : 'connection'
  const onConnection = (socket: TLSSocket) => {
    if (speaksHttp2 && (!secure || socket.alpnProtocol === 'h2')) newestSocket = socket
    else http1.connected(socket)
  }
  const onSession = (session: ServerHttp2Session) => {
    http2.connected(session, newestSocket)
    newestSocket = undefined
  }
  // `onConnection` must run before Node's own listener, which creates the socket's HTTP/2 session synchronously.
  server.prependListener(connectionEvent, onConnection).prependListener('session', onSession)
  http1.adopt(server)

  let watching = true
  intercept(server, (emit) => {
    function route(event: string | symbol, args: unknown[]): boolean {
      const request = args[0] as IncomingMessage
      switch (event) {
        case 'request':
        case 'checkContinue':
        case 'checkExpectation':
          if (!isHttp2(request)) return http1.request(emit, event, request, args[1] as ServerResponse)
          http2.compatibilityResponse(args[1] as Http2ServerResponse)
          break
        case 'connect':
        case 'upgrade':
          if (isHttp2(request)) http2.compatibilityResponse(args[1] as Http2ServerResponse)
          else http1.upgrade(request, args[1] as Socket)
          break
        case 'stream':
          return http2.stream(args[0] as ServerHttp2Stream, args[1] as IncomingHttpHeaders, () => emit(event, ...args))
      }
      return emit(event, ...args)
    }
    return (event, ...args) => {
      if (!watching) return emit(event, ...args)
      // The usual event bypasses `route`, whose closure and array would be allocated for every request.
      if (event !== 'request' || speaksHttp2) return route(event, args)
      return http1.request(emit, event, args[0] as IncomingMessage, args[1] as ServerResponse)
    }
  })
  return () => {
    server.off(connectionEvent, onConnection).off('session', onSession)
    watching = false
  }
}
