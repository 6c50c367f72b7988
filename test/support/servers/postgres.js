import { execFileSync } from 'node:child_process'
import { chownSync, existsSync, mkdtempSync, readdirSync, rmSync } from 'node:fs'
import { tmpdir } from 'node:os'
import { delimiter, join } from 'node:path'
import { oncePerRun } from '../once-per-run.js'
import { freePort } from '../ports.js'
import { launchServer } from './launch.js'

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

function initialise(folder) {
  const user = unprivileged()
  if (user.uid) chownSync(folder, user.uid, user.gid)
  const args = ['-D', 'data', '-A', 'trust', '-U', 'postgres', '-E', 'UTF8', '--locale=C', '--no-sync']
  execFileSync(INITDB, args, { ...user, cwd: folder })
}

/** Starts a PostgreSQL of its own on loopback. Its data survives `restart`, which awaits `whileDown` in between. */
export async function startPostgres({ settings = {} } = {}) {
  const folder = mkdtempSync(join(tmpdir(), 'lameduck-postgres-'))
  const options = { ...unprivileged(), cwd: folder }
  // A benchmark has no folder for the run. Tests copy one new cluster, which takes a fraction of the time of initdb.
  if (!process.env.TEST_RUN_FOLDER) initialise(folder)
  else execFileSync('cp', ['-Rp', `${oncePerRun(`the cluster of ${INITDB}`, initialise)}/.`, folder])
  const port = await freePort()
  let server

  async function launch() {
    const all = {
      listen_addresses: '127.0.0.1',
      port,
      unix_socket_directories: '',
      max_connections: 300,
      fsync: 'off',
      ...settings,
    }
    const args = Object.entries(all).flatMap(([name, value]) => ['-c', `${name}=${value}`])
    const ready = /ready to accept connections/
    server = await launchServer(join(bin, 'postgres'), ['-D', 'data', ...args], {
      ...options,
      ready,
      killSignal: 'SIGQUIT',
    })
  }

  await launch()
  return {
    url: `postgres://postgres@127.0.0.1:${port}/postgres`,
    async stop() {
      await server.stop()
      rmSync(folder, { recursive: true, force: true })
    },
    /** With `crash`, it ends with no checkpoint and has to recover. */
    async restart(whileDown, { crash = false } = {}) {
      await server.stop(crash ? 'SIGQUIT' : 'SIGINT')
      await whileDown?.()
      await launch()
    },
  }
}
