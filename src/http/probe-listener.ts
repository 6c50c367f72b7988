import { once } from 'node:events'
import { createServer } from 'node:http'
import type { Readiness } from '../lifecycle/readiness.js'
import { jsonReply, pathOf, type Reply } from './exchange.js'
import { LIVE_REPLY, type Probes, readinessReply } from './probes.js'

export interface ProbeListener {
  listening: Promise<unknown>
  close(): void
}

/** Serves the probes on their own port, from start-up to exit. It never keeps the process alive. */
export function listenForProbes(probes: Probes, readiness: () => Promise<Readiness>): ProbeListener {
  async function answer(path: string): Promise<Reply> {
    if (path === probes.ready) return readinessReply(await readiness())
    return path === probes.live ? LIVE_REPLY : jsonReply(404, { status: 'not-found' })
  }
  const server = createServer(async (request, response) => {
    const { status, headers, body } = await answer(pathOf(request.url ?? ''))
    response.writeHead(status, headers).end(body)
  })
  server.on('connection', (socket) => socket.unref())
  server.listen({ port: probes.port, host: probes.host }).unref()
  const listening = once(server, 'listening')
  // The error surfaces in life.start(), which may be called much later.
  listening.catch(() => {})
  return {
    listening,
    close() {
      server.close()
      server.closeAllConnections()
    },
  }
}
