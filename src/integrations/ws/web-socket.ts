import type { EventEmitter } from 'node:events'
import type { Socket } from 'node:net'
import { mayHoldOutput } from '../../http/linger.js'

/** The parts of a `ws` connection that are used. Socket.IO's WebSocket transport is such a connection too. */
export interface WebSocket extends EventEmitter {
  readonly bufferedAmount: number
  close(code: number, reason: string): void
  terminate(): void
}

/** A close frame and a few pings fit in this many bytes, which do not count as queued data. */
const MAX_CONTROL_BYTES = 32

export function hasQueuedData(socket: WebSocket): boolean {
  return socket.bufferedAmount > MAX_CONTROL_BYTES
}

/** Also returns true if the private field `_socket` is missing, so that the client gets the longer wait. */
export function mayStillBeReading(socket: WebSocket): boolean {
  const stream: Socket | undefined = Reflect.get(socket, '_socket')
  return !stream || mayHoldOutput(stream)
}

/** Stops ws from destroying the socket 30 s after `close()`, which it does even if data is queued and time is left. */
export function cancelCloseTimeout(socket: WebSocket): void {
  clearTimeout(Reflect.get(socket, '_closeTimer'))
}
