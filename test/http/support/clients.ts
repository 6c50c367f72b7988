import { once } from 'node:events'
import http from 'node:http'
import http2 from 'node:http2'
import https from 'node:https'
import net from 'node:net'
import tls from 'node:tls'
import { cert } from './certificate.js'

const host = '127.0.0.1'

/** A test may await a call long after it failed, or abandon it. */
function handled(promise) {
  promise.catch(() => {})
  return promise
}

/** `head` resolves at the response headers. `read()` resolves to the whole response, and rejects if it was cut. */
function call(upload, head, leave) {
  handled(head)
  async function read() {
    const { status, headers, stream } = await head
    const chunks = []
    for await (const chunk of stream) chunks.push(chunk)
    return { status, headers, body: Buffer.concat(chunks).toString() }
  }
  return { upload, head, leave, read: () => handled(read()) }
}

function http1Client(protocol, port) {
  const transport = protocol.tls ? https : http
  const agent = new transport.Agent({ keepAlive: true, maxSockets: 1, ca: cert })
  return {
    close: () => agent.destroy(),
    open(path, { method = 'GET', headers } = {}) {
      const request = transport.request({ host, port, path, method, headers, agent }).on('error', () => {})
      const head = once(request, 'response').then(([stream]) => {
        return { status: stream.statusCode, headers: stream.headers, stream }
      })
      return call(request, head, () => request.destroy())
    },
  }
}

function http2Client(protocol, port) {
  const session = http2.connect(`${protocol.tls ? 'https' : 'http'}://${host}:${port}`, { ca: cert })
  session.on('error', () => {})
  return {
    session,
    close: () => session.destroy(),
    open(path, { method = 'GET', headers } = {}) {
      const stream = session.request({ ':path': path, ':method': method, ...headers })
      const head = new Promise((resolve, reject) => {
        stream.on('response', (fields) => resolve({ status: fields[':status'], headers: fields, stream }))
        stream.on('error', reject).on('close', () => reject(new Error('The stream closed with no response')))
      })
      return call(stream, head, () => stream.close(http2.constants.NGHTTP2_CANCEL))
    },
  }
}

/** One keep-alive connection. `open` leaves the request's body to the caller, and `send` ends it. */
export function connect(t, protocol, port) {
  const client = (protocol.version === 2 ? http2Client : http1Client)(protocol, port)
  t.onTestFinished(client.close)
  function send(path, options = {}) {
    const opened = client.open(path, options)
    opened.upload.end(options.body)
    return opened
  }
  return { ...client, send, fetch: (path, options) => send(path, options).read() }
}

/** A connection for hand-written bytes. */
export async function connectRaw(t, protocol, port, options = {}) {
  const ALPNProtocols = [protocol.version === 2 ? 'h2' : 'http/1.1']
  const socket = (protocol.tls ? tls : net).connect({ host, port, ca: cert, ALPNProtocols, ...options })
  t.onTestFinished(() => socket.destroy())
  await once(socket, protocol.tls ? 'secureConnect' : 'connect')
  let text = ''
  socket.on('data', (chunk) => {
    text += chunk.toString('latin1')
  })
  return {
    socket,
    /** Resolves to all that the server sent before its FIN. Rejects on a reset. */
    ended: handled(once(socket, 'end').then(() => text)),
    async received(pattern) {
      while (!pattern.test(text)) await once(socket, 'data')
      return text
    },
  }
}

export function rawRequest(path, { method = 'GET', headers = [] } = {}) {
  return [`${method} ${path} HTTP/1.1`, 'Host: localhost', ...headers, '', ''].join('\r\n')
}
