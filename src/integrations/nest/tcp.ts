import { Server, Socket } from 'node:net'
import { Server as TlsServer } from 'node:tls'
import type { Component } from '../../lifecycle/component.js'
import { StaggeredClose } from '../ws/staggered-close.js'
import { RunningCalls } from './calls.js'
import { patch, unsupported } from './internals.js'
import { Replies } from './replies.js'
import { type Transport, wrapHandlers } from './transport.js'

interface TcpContext {
  getSocketRef?(): { netSocket?: unknown }
}

/**
 * A connection is ended only after this long without traffic. A client often sends its next message as soon as it has a
 * reply, and that message must not arrive on an ended connection.
 */
const QUIET_MS = 100

/**
 * Returns the part for a TCP microservice, which serves through the drain and then ends each connection at a quiet
 * moment. When a connection ends, Nest's client fails its pending messages, and reconnects for the next message.
 */
export function tcpTransport(transport: Transport): Component {
  const listener: unknown = Reflect.get(transport, 'server')
  if (!(listener instanceof Server)) throw unsupported('@nestjs/microservices', 'its ServerTCP has no listener')
  const calls = new RunningCalls()
  const sockets = new Map<Socket, { bytes: number; activeAt: number }>()
  let replies: Replies
  let isFlushed = false

  function watch(socket: Socket): void {
    if (sockets.has(socket) || socket.destroyed) return
    sockets.set(socket, { bytes: 0, activeAt: performance.now() })
    socket.once('close', () => sockets.delete(socket))
  }

  function isIdle(socket: Socket): boolean {
    const seen = sockets.get(socket)
    if (isFlushed || !seen) return true
    if (replies.areOwedTo(socket) || socket.writableLength > 0) return false
    const bytes = socket.bytesRead + socket.bytesWritten
    if (bytes !== seen.bytes) Object.assign(seen, { bytes, activeAt: performance.now() })
    return socket.writableEnded || replies.isPastHalfTime || performance.now() - seen.activeAt >= QUIET_MS
  }

  const staggeredClose = new StaggeredClose<Socket>({
    label: 'connection',
    hooks: {},
    list: () => [...sockets.keys()].filter(isIdle),
    // Only the sending side closes, so an event that is on its way is still read and handled.
    close: (socket) => socket.end(),
    drop: (socket) => socket.destroy(),
  })

  const stopListening = () => {
    if (!listener.listening) return
    listener.close()
    // With `retryAttempts`, Nest would listen again.
    patch('@nestjs/microservices', listener, 'listen', () => listener)
  }

  return {
    name: 'tcp',
    serves: true,
    attach(context) {
      replies = new Replies(calls, context)
      listener.on(listener instanceof TlsServer ? 'secureConnection' : 'connection', watch)
      wrapHandlers(transport, ({ label, isEvent, rpcContext, run }) => {
        context.requestArrived()
        const socket = (rpcContext as TcpContext | undefined)?.getSocketRef?.().netSocket
        // The app's own code may call a handler, with no connection behind the call.
        if (!(socket instanceof Socket)) return calls.follow(label, run)
        watch(socket)
        if (isEvent) return calls.follow(label, run)
        return replies.follow({ label, connection: socket, isOpen: () => socket.writable, isAnswered: () => true }, run)
      })
    },
    finish(context) {
      replies.finish()
      staggeredClose.begin(0, context)
    },
    refuse: stopListening,
    *inFlight() {
      yield* replies.inFlight()
      if (isFlushed) return
      for (const socket of sockets.keys()) {
        if (!replies.areOwedTo(socket) && !isIdle(socket)) yield 'connection'
      }
      yield* staggeredClose.inFlight()
    },
    cut: () => replies.cut(),
    flush() {
      isFlushed = true
      stopListening()
      staggeredClose.end()
    },
  }
}
