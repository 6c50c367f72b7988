import { createServer, type ServerResponse } from 'node:http'
import { LameduckError } from '../common/errors.js'
import { intercept } from './intercept.js'
import {
  currentResponse,
  discardingSocket,
  existingSockets,
  isReceivingBody,
  listsStalledSockets,
  refuseKeepAlive,
  sentContentType,
  socketsReceivingHeaders,
} from './node-internals.js'

let passed = false

/**
 * Takes one request through a server in memory, and throws unless Node exposes every private field that the drain
 * relies on. If such a field changed unnoticed, a stop would cut requests and report no loss.
 */
export function requireSupportedRuntime(): void {
  if (passed) return
  const { bun, deno } = process.versions
  if (bun || deno) {
    throw unsupported(`${bun ? `Bun ${bun}` : `Deno ${deno}`} is not supported: it has an HTTP server of its own`)
  }
  for (const [feature, works] of runOneRequest()) {
    if (!works) throw unsupported(`Node ${process.versions.node} is not supported: it does not show ${feature}`)
  }
  passed = true
}

function unsupported(problem: string): LameduckError {
  const message = `${problem}, so lameduck could not see the requests in flight. Use Node 20.19, 22 or 24.`
  return new LameduckError('LAMEDUCK_UNSUPPORTED_RUNTIME', message)
}

function* runOneRequest(): Iterable<[feature: string, works: boolean]> {
  const server = createServer()
  const socket = discardingSocket()
  let response: ServerResponse | undefined
  // The request goes no further, so tracing libraries that patch the prototype do not record it.
  intercept(server, (emit) => (event, ...args) => {
    if (event !== 'request') return emit(event, ...args)
    response = args[1] as ServerResponse
    return true
  })
  let closedSoon = false
  socket.destroySoon = () => {
    closedSoon = true
  }
  Object.defineProperty(socket, 'bytesRead', { value: 1 })
  const receive = (text: string) => socket.emit('data', Buffer.from(text))
  try {
    server.emit('listening')
    server.emit('connection', socket)
    yield ["a server's connections", existingSockets(server).includes(socket)]
    receive('POST /health/live HTTP/1.1\r\nHost: localhost\r\n')
    yield ['requests with unfinished headers', socketsReceivingHeaders(server).includes(socket)]
    yield ['how long headers have been unfinished', listsStalledSockets(server)]
    receive('Content-Length: 1\r\n\r\n')
    yield ["a connection's response", response !== undefined && currentResponse(socket) === response]
    yield ['unfinished uploads', isReceivingBody(socket)]
    if (!response) return
    refuseKeepAlive(response)
    response.writeHead(200, { 'content-type': 'text/plain' })
    yield ["a response's headers", sentContentType(response) === 'text/plain']
    response.emit('finish')
    yield ['the end of a connection', closedSoon]
  } finally {
    socket.destroy()
    server.close()
  }
}
