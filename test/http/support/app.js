// The service under test. It runs in a child process, and serves the same routes on every kind of server.
import { EventEmitter, once } from 'node:events'
import http from 'node:http'
import http2 from 'node:http2'
import https from 'node:https'
import { createInterface } from 'node:readline'
import { finiteStream } from 'lameduck'

const EVENT_STREAM = { 'content-type': 'text/event-stream' }
const cues = new EventEmitter().setMaxListeners(0)
const given = new Set()
createInterface({ input: process.stdin }).on('line', (name) => {
  given.add(name)
  cues.emit(name)
})
process.stdin.unref()

/** Resolves once the test has given this cue. */
export async function cue(name) {
  if (!given.has(name)) await once(cues, name)
}

export const db = {
  state: 'open',
  close() {
    db.state = 'closed'
    console.log('db closed')
  },
}

export const routes = {
  '/held': async ({ output }) => {
    await cue('answer')
    console.log(`handler found db ${db.state}`)
    output.end(`db ${db.state}`)
  },
  '/never': () => {},
  '/never-ends': ({ output }) => output.write('the first half'),
  '/large': ({ output, query }) => {
    output.end(Buffer.alloc(Number(query.get('bytes'))))
    console.log('large response ended')
  },
  '/upload': ({ input, output }) => {
    let bytes = 0
    input.on('data', (chunk) => {
      bytes += chunk.length
    })
    input.on('end', () => output.end(`${bytes} bytes`))
  },
  '/events': async ({ head, output }) => {
    head(200, EVENT_STREAM)
    output.write('data: first\n\n')
    await cue('write late')
    output.write('data: late\n\n')
    output.end('data: later\n\n')
    console.log('wrote late')
  },
  '/events-without-headers': async ({ head, output }) => {
    await cue('write late')
    head(200, EVENT_STREAM)
    output.end('data: late\n\n')
    console.log('wrote late')
  },
  '/finite-events': async ({ head, output, query }) => {
    if (query.has('marked')) finiteStream(output)
    head(200, EVENT_STREAM)
    output.write('data: first\n\n')
    await cue('answer')
    output.end('data: last\n\n')
  },
}

function route(url, exchange) {
  console.log(`app got ${url}`)
  const { pathname, searchParams } = new URL(url, 'http://localhost')
  const handle = routes[pathname] ?? (({ output }) => output.end(`app ${pathname}`))
  handle({ ...exchange, query: searchParams })
}

function onRequest(input, output) {
  route(input.url, { input, output, head: (status, headers) => output.writeHead(status, headers) })
}

function onStream(stream, headers) {
  stream.on('error', () => {})
  const head = (status, fields) => stream.respond({ ':status': status, ...fields })
  route(headers[':path'], { input: stream, output: stream, head })
}

export function createServer({ version, tls, core, allowHTTP1 }) {
  const credentials = { key: process.env.TEST_KEY, cert: process.env.TEST_CERT }
  if (version === 1 && !allowHTTP1) {
    return tls ? https.createServer(credentials, onRequest) : http.createServer(onRequest)
  }
  const server = tls ? http2.createSecureServer({ ...credentials, allowHTTP1 }) : http2.createServer()
  return core ? server.on('stream', onStream) : server.on('request', onRequest)
}

export async function listen(server, name = 'port') {
  await once(server.listen(0, '127.0.0.1'), 'listening')
  console.log(`${name} ${server.address().port}`)
  return server
}
