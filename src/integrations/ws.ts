// The WebSocket integration. ws/ws-clients.ts and ws/socket-io.ts each present one library's connections as `Clients`.
// ws/message-handlers.ts knows which clients have a message being handled, ws/staggered-close.ts closes the clients one
// by one, and ws/component.ts joins the two. A "goodbye" is a close after which the client reconnects.
import { type Duration, parseDuration } from '../common/duration.js'
import { refuseUnknownOptions } from '../common/errors.js'
import type { Component } from '../lifecycle/component.js'
import { goodbyeComponent } from './ws/component.js'
import { isSocketIo, type SocketIoServer, socketIoClients } from './ws/socket-io.js'
import { type WebSocketServer, wsClients } from './ws/ws-clients.js'

export type { WebSocketServer }

export interface WebSocketsOptions {
  /** The component's name in logs and in the report. Default: `websockets`. */
  name?: string
  /**
   * The longest time over which the closes are spread, so that clients do not all reconnect at once. Default: 1.5 s.
   */
  spread?: Duration
}

/**
 * Closes the connections of a `ws` or Socket.IO server so that their clients reconnect to another replica. Each closes
 * after the drain, once its messages have been handled. If the server is attached to an HTTP server, add the HTTP
 * server with `httpServer` too.
 *
 * @example
 * life.add(httpServer(server))
 * life.add(webSockets(new WebSocketServer({ server })))
 */
export function webSockets(server: WebSocketServer | SocketIoServer, options: WebSocketsOptions = {}): Component {
  refuseUnknownOptions('webSockets', options, ['name', 'spread'])
  const spread = options.spread === undefined ? undefined : parseDuration(options.spread, 'spread')
  const name = options.name ?? 'websockets'
  return goodbyeComponent<object>(name, isSocketIo(server) ? socketIoClients(server) : wsClients(server), spread)
}
