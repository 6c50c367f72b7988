import { once } from 'node:events'

const SWEEP_INTERVAL = 2

/** `close()` alone would wait for the keep-alive timeout of every connection that was busy when it was called. */
export async function closeServer(server) {
  const sweeper = setInterval(() => server.closeIdleConnections(), SWEEP_INTERVAL)
  await once(server.close(), 'close')
  clearInterval(sweeper)
}
