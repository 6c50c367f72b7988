import type { IncomingMessage } from 'node:http'
import type { Socket } from 'node:net'
import { within } from '../common/wait.js'
import { wrapMethod } from '../common/wrap-method.js'
import type { ComponentContext } from '../lifecycle/component.js'
import { TransferProgress } from '../lifecycle/progress.js'
import { labelOf } from './exchange.js'
import { isHeartbeat } from './heartbeats.js'

/** A WebSocket's ping with its pong, or Socket.IO's, takes fewer bytes than this. */
const MIN_MESSAGE_BYTES = 32
/** A WebSocket frame with a one-byte length holds no more than this. */
const MAX_HEARTBEAT_BYTES = 127
/** The headers of a heartbeat and of its answer, with the client's mask. */
const FRAMING_BYTES = 8
/** The time for a peer to answer the goodbye of the app's own signal handler. */
const GOODBYE_MS = 250

interface Tunnel {
  readonly label: string
  readonly minBytes: number
  /** The bytes of the app's own heartbeats and of their answers, from the signal on. Undefined before that. */
  heartbeatBytes?: number
}

/**
 * The sockets that the app has taken over, for WebSockets or `CONNECT`. Their bytes are all that can be seen of their
 * work, so the stop waits while those move. The app's clean-up may still say goodbye on them, so none is judged before it.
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

  /** Reads every socket's count, so that a later change shows. */
  sample(): void {
    for (const [socket, { minBytes }] of this.#open) this.#progress.isBusy(socket, this.#bytesOf(socket), minBytes)
  }

  *inFlight(): Iterable<string> {
    if (!this.#context.stopping.aborted || this.#context.timeLeft() === 0) return
    for (const [socket, { label, minBytes }] of this.#open) {
      if (
        socket.writableLength > 0 ||
        (socket.writable && this.#progress.isBusy(socket, this.#bytesOf(socket), minBytes))
      ) {
        yield label
      }
    }
  }

  /** Those whose transfer the exit would cut. Sample before the app's clean-up, whose goodbye is no transfer. */
  carrying(): Map<Socket, string> {
    const carrying = [...this.#open].filter(
      ([socket, { minBytes }]) =>
        socket.writableLength > 0 ||
        (socket.writable && this.#progress.isMoving(socket, this.#bytesOf(socket), minBytes)),
    )
    return new Map(carrying.map(([socket, { label }]) => [socket, label]))
  }

  /** Resolves to the labels of those among `carrying` that are not closed in time. */
  async awaitGoodbyes(carrying: Map<Socket, string>): Promise<string[]> {
    const open = () => [...carrying].filter(([socket]) => this.#open.has(socket))
    const closes = open().map(([socket]) => new Promise((resolve) => socket.once('close', resolve)))
    await within(Math.min(GOODBYE_MS, this.#context.timeLeft() / 2), Promise.all(closes))
    return open().flatMap(([socket, label]) => (socket.writable || socket.writableLength > 0 ? label : []))
  }

  #bytesOf(socket: Socket): number {
    const tunnel = this.#open.get(socket) as Tunnel
    if (tunnel.heartbeatBytes === undefined && tunnel.minBytes > 1) countHeartbeats(socket, tunnel)
    return socket.bytesRead + socket.bytesWritten - (tunnel.heartbeatBytes ?? 0)
  }
}

/** A server's frames are not masked, so a heartbeat can be read as it is written, with its header or after it. */
function countHeartbeats(socket: Socket, tunnel: Tunnel): void {
  tunnel.heartbeatBytes = 0
  wrapMethod(socket, 'write', (write, args) => {
    const chunk = args[0] as Buffer | string
    const text = chunk.length <= MAX_HEARTBEAT_BYTES ? chunk.toString('latin1') : ''
    if (isHeartbeat(text.startsWith('\x81') ? text.slice(2) : text)) {
      tunnel.heartbeatBytes = (tunnel.heartbeatBytes ?? 0) + 2 * text.length + FRAMING_BYTES
    }
    return write(...args)
  })
}
