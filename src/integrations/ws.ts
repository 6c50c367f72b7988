import { type Duration, parseDuration } from '../common/duration.js'
import { refuseUnknownOptions } from '../common/errors.js'
import type { Component } from '../lifecycle/component.js'
import { goodbyeComponent } from './ws/component.js'
import { isSocketIo, type SocketIoServer, socketIoClients } from './ws/socket-io.js'
import { type WebSocketServer, wsClients } from './ws/ws-clients.js'

export type { WebSocketServer }

export interface WebSocketsOptions {
  /** Its name in logs and in the report. Default: `websockets`. */
  name?: string
  /** The longest time over which the goodbyes are spread. Default: 1.5 s. */
  spread?: Duration
}

/**
 * Sends the clients of a `ws` or Socket.IO server elsewhere, once routing has moved on and their messages are handled.
 * An HTTP server that it is attached to still needs `httpServer`.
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
