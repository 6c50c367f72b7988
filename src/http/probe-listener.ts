import { once } from 'node:events'
import { createServer, get } from 'node:http'
import type { Server } from 'node:net'
import { AnswerRecorder, MAX_SILENCE_MS } from './app-readiness.js'
import { claimServer } from './claim.js'
import { jsonReply, pathOf, type Reply } from './exchange.js'
import { intercept } from './intercept.js'
import { LIVE_REPLY, type Probes } from './probes.js'

export interface ProbeListener {
  listening: Promise<unknown>
  close(): void
}

interface SharedListener extends ProbeListener {
  /** Each component that answers on this port has one source here. */
  readonly readinessSources: Set<() => Promise<Reply>>
}

/**
 * The listeners are stored on `process`, by port, because the preload and the package each have a copy of this module.
 */
const LISTENERS = Symbol.for('lameduck.probeListeners')

/**
 * Serves the probes on their own port until the exit, without keeping the process alive. Components that name the same
 * port share one listener, which reports ready when all of them are ready.
 */
export function listenForProbes(probes: Probes, readiness: () => Promise<Reply>): ProbeListener {
  if (!(LISTENERS in process)) Object.defineProperty(process, LISTENERS, { value: new Map() })
  const listeners: Map<unknown, SharedListener> = Reflect.get(process, LISTENERS)
  const shared = listeners.get(probes.port) ?? listen(probes)
  listeners.set(probes.port, shared)
  shared.readinessSources.add(readiness)
  return {
    listening: shared.listening,
    close() {
      if (!shared.readinessSources.delete(readiness) || shared.readinessSources.size > 0) return
      listeners.delete(probes.port)
      shared.close()
    },
  }
}

function listen(probes: Probes): SharedListener {
  const readinessSources = new Set<() => Promise<Reply>>()
  async function answer(path: string): Promise<Reply> {
    if (path === probes.live) return LIVE_REPLY
    const replies = path === probes.ready ? await Promise.all([...readinessSources].map((read) => read())) : []
    return replies.find(({ status }) => status !== 200) ?? replies[0] ?? jsonReply(404, { status: 'not-found' })
  }
  const server = createServer(async (request, response) => {
    const { status, headers, body } = await answer(pathOf(request.url ?? ''))
    response.writeHead(status, headers).end(body)
  })
  claimServer(server)
  server.on('connection', (socket) => socket.unref())
  const listening = once(server, 'listening')
  // In a cluster worker, Node adds a `listening` listener that would announce the port to the primary. Only the
  // listeners that exist now are called.
  const ownListeners = server.rawListeners('listening')
  intercept(server, (emit) => (event, ...args) => {
    if (event !== 'listening') return emit(event, ...args)
    for (const listener of ownListeners) listener.call(server)
    return true
  })
  server.listen({ port: probes.port, host: probes.host }).unref()
  // An error from `listen` surfaces in `life.start()`, which may be called much later.
  listening.catch(() => {})
  return {
    readinessSources,
    listening,
    close() {
      server.close()
      server.closeAllConnections()
    },
  }
}

/** Asks a server of this process for a path. Resolves to undefined if it does not answer plain HTTP/1.1. */
export function askOverLoopback(server: Server, path: string): Promise<Reply | undefined> {
  const address = server.address()
  if (!address || 'setSecureContext' in server || 'updateSettings' in server) return Promise.resolve(undefined)
  const target =
    typeof address === 'string' ? { socketPath: address } : { host: loopbackFor(address.address), port: address.port }
  const recorder = new AnswerRecorder()
  const options = { agent: false, headers: { 'user-agent': 'lameduck' }, signal: AbortSignal.timeout(MAX_SILENCE_MS) }
  return new Promise((resolve) => {
    const request = get({ ...target, ...options, path }, (response) => {
      recorder.head(response.statusCode ?? 0, response.headers['content-type'])
      response.on('data', (chunk) => recorder.write(chunk)).on('close', () => recorder.end())
    })
    request.on('error', () => resolve(undefined))
    recorder.answer.then(resolve)
  })
}

function loopbackFor(address: string): string {
  return { '0.0.0.0': '127.0.0.1', '::': 'localhost' }[address] ?? address
}
