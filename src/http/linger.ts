// This file holds the rules for a lingering close. A finished response may still sit in the kernel's send buffer. If
// the socket is closed then, the client's next byte causes a reset, which discards the response. So the server closes
// only its own side, and waits a while for the client to close the other.
import type { Socket } from 'node:net'
import type { ComponentContext } from '../lifecycle/component.js'
import { idleAfterMs } from '../lifecycle/progress.js'

/** Output up to this size fits the client's receive window, and so leaves the kernel at once. */
const RECEIVE_WINDOW_BYTES = 64 * 1024

export function mayHoldOutput(socket: Socket): boolean {
  return socket.bytesWritten > RECEIVE_WINDOW_BYTES
}

/** Whether the wait for a client to close, which began at `since`, continues. A wait that times out is no failure. */
export function stillLingers(since: number | undefined, { budget, timeLeft }: ComponentContext): boolean {
  return since !== undefined && timeLeft() > 0 && performance.now() - since < idleAfterMs(budget)
}

export const LINGER_LABEL = 'response that the client is still reading'
