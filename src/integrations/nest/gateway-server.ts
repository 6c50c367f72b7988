import type { EventEmitter } from 'node:events'
import type { IncomingMessage } from 'node:http'
import type { AddressInfo, Server } from 'node:net'
import type { Component, ComponentContext } from '../../lifecycle/component.js'
import { goodbyeComponent } from '../ws/component.js'
import { isSocketIo, type SocketIoServer, socketIoClients } from '../ws/socket-io.js'
import type { Clients } from '../ws/staggered-close.js'
import { type WebSocketServer, wsClients } from '../ws/ws-clients.js'
import { classNameOf, hasMethod, isInstanceOf, patch } from './internals.js'
import type { Replies } from './replies.js'

const NAME = 'gateway'

/** Gives the clients of a gateway's server their goodbye, each as soon as it has its replies. */
export function gatewayServer(
  server: EventEmitter,
  appServer: Server | undefined,
  replies: Replies,
  context: ComponentContext,
): Component | undefined {
  if (isSocketIo(server)) return socketIo(server, appServer, replies, context)
  if (hasMethod(server, 'handleUpgrade') && 'clients' in server && server.clients) {
    return ws(server as unknown as WebSocketServer & EventEmitter, appServer, replies, context)
  }
  // A namespace has no connections of its own, and Nest lists its server too.
  if (isInstanceOf(server, 'Namespace')) return undefined
  const problem = `cannot list the clients of a gateway's ${classNameOf(server)}`
  context.log.warn(`nestApp ${problem}. It waits for their handlers, and leaves closing them to Nest.`)
  return undefined
}

function socketIo(
  io: SocketIoServer,
  appServer: Server | undefined,
  replies: Replies,
  context: ComponentContext,
): Component | undefined {
  const engine = io.engine as EventEmitter | undefined
  // A gateway that has no port in an app that has no HTTP server can have no clients.
  if (!engine) return undefined
  const part = goodbyesAfterReplies(socketIoClients(io), replies)
  const listener = io.httpServer as Server | undefined
  if (!listener || listener === appServer) return part

  engine.on('connection', () => context.requestArrived())
  return {
    ...part,
    // The listener stays open until now, because a polling client needs it for its replies and its goodbye.
    async flush(context) {
      await part.flush?.(context)
      if (listener.listening) listener.close()
    },
  }
}

function ws(
  server: WebSocketServer & EventEmitter,
  appServer: Server | undefined,
  replies: Replies,
  context: ComponentContext,
): Component {
  // A gateway with both a port and a path gets a listener from Nest, whose traffic nothing else counts.
  if (typeof server.options.port !== 'number') {
    server.addListener('connection', (_, request?: IncomingMessage) => {
      const appPort = (appServer?.address() as AddressInfo | null | undefined)?.port
      if (request?.socket.localPort !== appPort) context.requestArrived()
    })
  }
  // Before Nest 12, the adapter fails on a server that has been closed already.
  patch('@nestjs/websockets', server, 'close', (close, [done]) =>
    context.stopping.aborted && typeof done === 'function' ? close(() => done()) : close(done),
  )
  return goodbyesAfterReplies(wsClients(server), replies)
}

/** Nest's listeners show nothing of its handlers, which `replies` follows instead. A client that is listed late is due at once. */
function goodbyesAfterReplies<Client extends object>(clients: Clients<Client>, replies: Replies): Component {
  const list = () => (replies.areOwed ? [...clients.list()].filter((each) => !replies.areOwedTo(each)) : clients.list())
  return goodbyeComponent(NAME, { ...clients, list, follow: undefined })
}
