import { spawn } from 'node:child_process'
import { once } from 'node:events'
import { mkdtempSync, rmSync } from 'node:fs'
import { createServer } from 'node:net'
import { tmpdir } from 'node:os'
import { join } from 'node:path'

async function freePort() {
  const server = createServer().listen(0, '127.0.0.1')
  await once(server, 'listening')
  const { port } = server.address()
  await new Promise((resolve) => server.close(resolve))
  return port
}

/** Starts a Redis of its own on loopback. Its data survives `restart`, which awaits `whileDown` in between. */
export async function startRedis() {
  const folder = mkdtempSync(join(tmpdir(), 'lameduck-redis-'))
  const port = await freePort()
  let end

  function launch() {
    const settings = { bind: '127.0.0.1', port, dir: folder, save: '', appendonly: 'yes', appendfsync: 'no' }
    const args = Object.entries(settings).flatMap(([name, value]) => [`--${name}`, String(value)])
    const server = spawn('redis-server', args, { stdio: ['ignore', 'pipe', 'inherit'] })
    const closed = new Promise((resolve) => server.on('close', resolve))
    const kill = () => server.kill()
    process.once('exit', kill)
    end = () => {
      process.off('exit', kill)
      kill()
      return closed
    }
    return new Promise((resolve, reject) => {
      let output = ''
      server.on('error', reject)
      server.stdout.on('data', (chunk) => {
        output += chunk
        if (output.includes('Ready to accept connections')) resolve()
      })
      closed.then(() => reject(new Error(`Redis did not start:\n${output}`)))
    })
  }

  async function stop() {
    await end()
    rmSync(folder, { recursive: true, force: true })
  }

  async function restart(whileDown) {
    await end()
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
