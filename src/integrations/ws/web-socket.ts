import type { EventEmitter } from 'node:events'
import type { Socket } from 'node:net'
import { mayHoldOutput } from '../../http/linger.js'

/** What is used of a connection of `ws`, which also carries Socket.IO's WebSocket transport. */
export interface WebSocket extends EventEmitter {
  readonly bufferedAmount: number
  close(code: number, reason: string): void
  terminate(): void
}

/** A close frame and a few pings take no more than this, and are no data. */
const MAX_CONTROL_BYTES = 32

export function hasQueuedData(socket: WebSocket): boolean {
  return socket.bufferedAmount > MAX_CONTROL_BYTES
}

/** Without the private field every client gets the longer wait. */
export function mayStillBeReading(socket: WebSocket): boolean {
  const stream: Socket | undefined = Reflect.get(socket, '_socket')
  return !stream || mayHoldOutput(stream)
}

/** ws would destroy the socket 30 s after its close frame, whatever is queued before that frame and whatever the budget. */
export function cancelCloseTimeout(socket: WebSocket): void {
  clearTimeout(Reflect.get(socket, '_closeTimer'))
}
