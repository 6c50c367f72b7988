import WebSocket from 'ws'
import { CannotRun } from '../errors.js'
import { endingOf } from '../load/upstream.js'
import { isGoodbye, NORMAL_CLOSURE } from './close-codes.js'
import { type Connect, declined, type SessionRequest } from './connection.js'

/** RFC 6455, section 7.1.5: no close frame can carry this code, which stands for the lack of one. */
const NO_CLOSE_FRAME = 1006
/** How long the server gets to close the connection, once a close frame has passed. */
const CLOSE_TIMEOUT_MS = 1000

/** Opens a WebSocket that answers pings, and sends no message of its own. */
export const connectWebSocket: Connect = (request, events) => {
  const socket = open(request)
  socket.on('open', () => events.opened(101))
  socket.on('unexpected-response', (_request, { statusCode = 0 }) => declined(events, statusCode))
  socket.on('error', (error) => events.failed(endingOf(error, 0), 0))
  socket.on('close', (code) =>
    events.ended(code === NO_CLOSE_FRAME ? { ending: 'cut' } : { ending: isGoodbye(code) ? 'goodbye' : 'error', code }),
  )
  return { leave: () => socket.close(NORMAL_CLOSURE), destroy: () => socket.terminate() }
}

function open({ origin, path, headers: given }: SessionRequest): WebSocket {
  // ws refuses a subprotocol in the answer unless it has asked for that one itself.
  const { 'sec-websocket-protocol': offer, ...headers } = given
  const protocols = offer?.split(',').map((name) => name.trim())
  // Compression would take about 300 kB for each session.
  const options = { headers, perMessageDeflate: false, closeTimeout: CLOSE_TIMEOUT_MS }
  try {
    return new WebSocket(origin + path.replaceAll('#', '%23'), protocols, options)
  } catch (error) {
    throw new CannotRun(`No WebSocket can be opened: ${(error as Error).message}. Check --websocket and --header.`)
  }
}
