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

/**
 * Returns the part that sends away the clients of one gateway server, each as soon as the client has its replies.
 * Returns undefined if the server has no clients that can be listed.
 */
export function gatewayServer(
  server: EventEmitter,
  appServer: Server | undefined,
  replies: Replies,
  context: ComponentContext,
): Component | undefined {
  if (isSocketIo(server)) return socketIoPart(server, appServer, replies, context)
  if (hasMethod(server, 'handleUpgrade') && 'clients' in server && server.clients) {
    return wsPart(server as unknown as WebSocketServer & EventEmitter, appServer, replies, context)
  }
  // A namespace has no connections of its own. Nest also lists the namespace's server, which has them.
  if (isInstanceOf(server, 'Namespace')) return undefined
  const problem = `cannot list the clients of a gateway's ${classNameOf(server)}`
  context.log.warn(`nestApp ${problem}. It waits for their handlers, and leaves closing them to Nest.`)
  return undefined
}

function socketIoPart(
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
    // The port stays open until the flush phase, because a polling client needs it for its replies and its goodbye.
    async flush(context) {
      await part.flush?.(context)
      if (listener.listening) listener.close()
    },
  }
}

function wsPart(
  server: WebSocketServer & EventEmitter,
  appServer: Server | undefined,
  replies: Replies,
  context: ComponentContext,
): Component {
  // A gateway with both a port and a path gets its own HTTP server from Nest. Nothing else counts that server's
  // traffic.
  if (typeof server.options.port !== 'number') {
    server.addListener('connection', (_, request?: IncomingMessage) => {
      const appPort = (appServer?.address() as AddressInfo | null | undefined)?.port
      if (request?.socket.localPort !== appPort) context.requestArrived()
    })
  }
  // The flush phase has closed this server already. Before Nest 12, Nest's adapter fails on the error of a second
  // close.
  patch('@nestjs/websockets', server, 'close', (close, [done]) =>
    context.stopping.aborted && typeof done === 'function' ? close(() => done()) : close(done),
  )
  return goodbyesAfterReplies(wsClients(server), replies)
}

/**
 * Nest's socket listeners do not return the promises of its handlers, so `replies` follows the handlers instead. A
 * client stays off the list while it is owed a reply, and gets its goodbye as soon as it is listed again.
 */
function goodbyesAfterReplies<Client extends object>(clients: Clients<Client>, replies: Replies): Component {
  const list = () => [...clients.list()].filter((client) => !replies.areOwedTo(client))
  return goodbyeComponent(NAME, { ...clients, list, follow: undefined })
}
