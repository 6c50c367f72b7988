import { mkdtempSync, rmSync } from 'node:fs'
import { tmpdir } from 'node:os'
import { join } from 'node:path'
import { freePort } from '../ports.js'
import { launchServer } from './launch.js'

/** Starts a Redis of its own on loopback. Its data survives `restart`, which awaits `whileDown` in between. */
export async function startRedis() {
  const folder = mkdtempSync(join(tmpdir(), 'lameduck-redis-'))
  const port = await freePort()
  let server

  async function launch() {
    const settings = { bind: '127.0.0.1', port, dir: folder, save: '', appendonly: 'yes', appendfsync: 'no' }
    const args = Object.entries(settings).flatMap(([name, value]) => [`--${name}`, String(value)])
    server = await launchServer('redis-server', args, { ready: /Ready to accept connections/, killSignal: 'SIGTERM' })
  }

  async function stop() {
    await server?.stop()
    rmSync(folder, { recursive: true, force: true })
  }

  async function restart(whileDown) {
    await server.stop()
    await whileDown?.()
    await launch()
  }

  try {
    await launch()
  } catch (error) {
    await stop()
    throw error
  }
  return { url: `redis://127.0.0.1:${port}`, stop, restart }
}
