import type { IncomingMessage } from 'node:http'
import type { Socket } from 'node:net'
import { within } from '../common/wait.js'
import { wrapMethod } from '../common/wrap-method.js'
import type { ComponentContext } from '../lifecycle/component.js'
import { TransferProgress } from '../lifecycle/progress.js'
import { labelOf } from './exchange.js'
import { isHeartbeat } from './traffic.js'

/** A WebSocket's ping with its pong, or Socket.IO's, takes fewer bytes than this. */
const MIN_MESSAGE_BYTES = 32
/** A WebSocket frame with a one-byte length holds no more than this. */
const MAX_HEARTBEAT_BYTES = 127
/** The size of the frame headers of a heartbeat and its answer, including the client's mask. */
const FRAMING_BYTES = 8
/** The first byte of a WebSocket frame that holds a whole text message. */
const TEXT_FRAME_BYTE = 0x81
/** The time that a peer gets to answer a closing handshake that the app's own clean-up began. */
const CLOSE_HANDSHAKE_MS = 250

interface Tunnel {
  readonly label: string
  /** A change in the byte count that is smaller than this does not count as progress. */
  readonly minBytes: number
  /** The bytes of the app's own heartbeats and their answers since the signal. It is undefined before the signal. */
  heartbeatBytes?: number
}

/**
 * Tracks the sockets that the app has taken over, for WebSockets or `CONNECT`. Only their byte counts show whether they
 * are in use, so the stop waits while a count grows. The app's clean-up may still close a tunnel properly, so no tunnel
 * counts as lost before the clean-up has run.
 */
export class Tunnels {
  readonly #context: ComponentContext
  readonly #open = new Map<Socket, Tunnel>()
  readonly #progress: TransferProgress<Socket>

  constructor(context: ComponentContext) {
    this.#context = context
    this.#progress = new TransferProgress(context)
  }

  get size(): number {
    return this.#open.size
  }

  sockets(): Iterable<Socket> {
    return this.#open.keys()
  }

  add(request: IncomingMessage, socket: Socket): void {
    const label = `${labelOf({ method: request.method ?? '', url: request.url ?? '' })} (upgraded)`
    this.#open.set(socket, {
      label,
      minBytes: /^websocket$/i.test(request.headers.upgrade ?? '') ? MIN_MESSAGE_BYTES : 1,
    })
    socket.once('close', () => this.#open.delete(socket))
  }

  /** Records every socket's byte count, so that a later change can be seen. */
  sample(): void {
    for (const [socket, { minBytes }] of this.#open) this.#progress.isBusy(socket, this.#bytesOf(socket), minBytes)
  }

  *inFlight(): Iterable<string> {
    if (!this.#context.stopping.aborted || this.#context.timeLeft() === 0) return
    yield* this.#withOutputOr('isBusy').values()
  }

  /**
   * Returns the tunnels whose transfer the exit would cut, with their labels. Call it before the app's clean-up, whose
   * closing handshake would look like a transfer.
   */
  transferring(): Map<Socket, string> {
    return this.#withOutputOr('isMoving')
  }

  /** Waits briefly for the given tunnels to close, and resolves to the labels of the tunnels that stay open. */
  async awaitClose(transferring: Map<Socket, string>): Promise<string[]> {
    const open = () => [...transferring].filter(([socket]) => this.#open.has(socket))
    const closes = open().map(([socket]) => new Promise((resolve) => socket.once('close', resolve)))
    await within(Math.min(CLOSE_HANDSHAKE_MS, this.#context.timeLeft() / 2), Promise.all(closes))
    return open().flatMap(([socket, label]) => (socket.writable || socket.writableLength > 0 ? label : []))
  }

  /** Returns the tunnels that have unsent output, or whose byte count passes `test`, with their labels. */
  #withOutputOr(test: 'isBusy' | 'isMoving'): Map<Socket, string> {
    const labels = new Map<Socket, string>()
    for (const [socket, { label, minBytes }] of this.#open) {
      const hasOutput = socket.writableLength > 0
      if (hasOutput || (socket.writable && this.#progress[test](socket, this.#bytesOf(socket), minBytes))) {
        labels.set(socket, label)
      }
    }
    return labels
  }

  #bytesOf(socket: Socket): number {
    const tunnel = this.#open.get(socket) as Tunnel
    if (tunnel.heartbeatBytes === undefined && tunnel.minBytes > 1) countHeartbeats(socket, tunnel)
    return socket.bytesRead + socket.bytesWritten - (tunnel.heartbeatBytes ?? 0)
  }
}

/**
 * Counts the heartbeats that the app writes. A server's frames are not masked, so each write can be read, whether or
 * not it includes the frame's header.
 */
function countHeartbeats(socket: Socket, tunnel: Tunnel): void {
  tunnel.heartbeatBytes = 0
  wrapMethod(socket, 'write', (write, args) => {
    const chunk = args[0] as Buffer | string
    const text = chunk.length <= MAX_HEARTBEAT_BYTES ? chunk.toString('latin1') : ''
    if (isHeartbeat(text.charCodeAt(0) === TEXT_FRAME_BYTE ? text.slice(2) : text)) {
      tunnel.heartbeatBytes = (tunnel.heartbeatBytes ?? 0) + 2 * text.length + FRAMING_BYTES
    }
    return write(...args)
  })
}
