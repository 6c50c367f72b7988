import { execFileSync, spawn } from 'node:child_process'
import { once } from 'node:events'
import { chownSync, existsSync, mkdtempSync, readdirSync, rmSync } from 'node:fs'
import { createServer } from 'node:net'
import { tmpdir } from 'node:os'
import { delimiter, join } from 'node:path'

const DEBIAN = '/usr/lib/postgresql'
const folders = [
  ...(existsSync(DEBIAN) ? readdirSync(DEBIAN).map((version) => join(DEBIAN, version, 'bin')) : []),
  ...(process.env.PATH ?? '').split(delimiter),
]
const bin = folders.find((folder) => existsSync(join(folder, 'initdb')))

/** For `installed(INITDB, 'apt-get install postgresql')`. */
export const INITDB = join(bin ?? DEBIAN, 'initdb')

/** PostgreSQL refuses to run as root. */
export function unprivileged() {
  const idOf = (flag) => Number(execFileSync('id', [flag, 'postgres']))
  return process.getuid() === 0 ? { uid: idOf('-u'), gid: idOf('-g') } : {}
}

export async function freePort() {
  const server = createServer().listen(0, '127.0.0.1')
  await once(server, 'listening')
  const { port } = server.address()
  await new Promise((resolve) => server.close(resolve))
  return port
}

/** Starts a PostgreSQL of its own on loopback. Its data survives `restart`, which awaits `whileDown` in between. */
export async function startPostgres({ settings = {} } = {}) {
  const folder = mkdtempSync(join(tmpdir(), 'lameduck-postgres-'))
  const options = { ...unprivileged(), cwd: folder }
  if (options.uid) chownSync(folder, options.uid, options.gid)
  execFileSync(
    INITDB,
    ['-D', 'data', '-A', 'trust', '-U', 'postgres', '-E', 'UTF8', '--locale=C', '--no-sync'],
    options,
  )
  const port = await freePort()
  let end

  function launch() {
    const all = {
      listen_addresses: '127.0.0.1',
      port,
      unix_socket_directories: '',
      max_connections: 300,
      fsync: 'off',
      ...settings,
    }
    const args = Object.entries(all).flatMap(([name, value]) => ['-c', `${name}=${value}`])
    const server = spawn(join(bin, 'postgres'), ['-D', 'data', ...args], {
      ...options,
      stdio: ['ignore', 'ignore', 'pipe'],
    })
    const closed = once(server, 'close')
    const kill = () => server.kill('SIGQUIT')
    process.once('exit', kill)
    end = (signal) => {
      process.off('exit', kill)
      server.kill(signal)
      return closed
    }
    return new Promise((resolve, reject) => {
      let output = ''
      server.stderr.on('data', (chunk) => {
        output = (output + chunk).slice(-4000)
        if (output.includes('ready to accept connections')) resolve()
      })
      closed.then(() => reject(new Error(`PostgreSQL did not start:\n${output}`)), reject)
    })
  }

  await launch()
  return {
    url: `postgres://postgres@127.0.0.1:${port}/postgres`,
    async stop() {
      await end('SIGQUIT')
      rmSync(folder, { recursive: true, force: true })
    },
    /** With `crash`, it ends with no checkpoint and has to recover. */
    async restart(whileDown, { crash = false } = {}) {
      await end(crash ? 'SIGQUIT' : 'SIGINT')
      await whileDown?.()
      await launch()
    },
  }
}
