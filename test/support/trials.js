// `node trials.js <path>` uses a program as the tests would, and exits 1 with the reason if that fails.
import { execFile } from 'node:child_process'
import { createRequire } from 'node:module'
import { basename, dirname, join } from 'node:path'
import { promisify } from 'node:util'

const ending = new AbortController()
const run = (program, ...args) => promisify(execFile)(program, args, { signal: ending.signal, killSignal: 'SIGKILL' })
const requireFrom = (folder, name) => createRequire(join(folder, '/'))(name)

/** Each client library takes a while to load, so a trial loads only its own. */
async function startAndStop(module, start, ...args) {
  const server = await (await import(`./servers/${module}.js`))[start](...args)
  await server.stop()
}

/** By the name of the program or folder. For anything else, it is enough to be there. */
const TRIALS = {
  initdb: () => startAndStop('postgres', 'startPostgres'),
  // PgBouncer connects to its database only once it has a client.
  pgbouncer: (path) => startAndStop('pgbouncer', 'startPgBouncer', path, 'postgres://127.0.0.1:1'),
  'redis-server': () => startAndStop('redis', 'startRedis'),
  'rabbitmq-server': () => startAndStop('rabbitmq', 'startRabbitmq'),
  kcat: () => startAndStop('kafka', 'startKafka'),
  moto_server: () => startAndStop('sqs', 'startSqs'),
  haproxy: (path) => run(path, '-v'),
  // An nginx older than 1.19.5 has no -e.
  nginx: (path) => run(path, '-e', 'stderr', '-v'),
  go: (path) => run(path, 'version'),
  java: (path) => run(path, '-version'),
  javac: (path) => run(path, '-version'),
  gunicorn: (path) => run(path, '--version'),
  uvicorn: (path) => run(path, '--version'),
  uwsgi: (path) => run(path, '--need-plugin', 'python3', '--version'),
  // Debian's script takes the first Python on PATH, which may not be the one that has its packages.
  celery: (path) => run(join(dirname(path), 'python3'), path, '--version'),
  supervisord: (path) => run(path, '--version'),
  puma: (path) => run(path, '--version'),
  sidekiq: (path) => run(path, '--version'),
  'php-fpm': (path) => run(path, '--version'),
  helm: (path) => run(path, 'version'),
  kustomize: (path) => run(path, 'version'),
  openssl: (path) => run(path, 'version'),
  // BSD's script has other flags.
  script: (path) => run(path, '-qefc', 'true', '/dev/null'),
  async unshare() {
    const { asPid1 } = await import('../../build/drill/replicas/pid1.js')
    await run(...asPid1(['true']))
  },
  async podman() {
    const podman = await (await import('./images.js')).openPodman()
    try {
      await podman.build('trial', '', { node: false })
      await podman.run('run', '--rm', '--pull', 'never', 'trial', '/bin/sh', '-c', 'true')
    } finally {
      await podman.close()
    }
  },
  async chromium(executablePath) {
    const { chromium } = await import('playwright-core')
    await (await chromium.launch({ executablePath, args: ['--disable-quic'] })).close()
  },
  'better-sqlite3': (folder) => requireFrom(folder, 'better-sqlite3')().close(),
  confluent: (folder) => requireFrom(folder, '@confluentinc/kafka-javascript'),
}

// The servers are killed at this process's exit, which an unhandled signal would skip.
for (const signal of ['SIGINT', 'SIGTERM']) process.on(signal, () => process.exit(1))
process.on('exit', () => ending.abort())

try {
  const path = process.argv[2]
  // Debian puts PHP's version into the name.
  await TRIALS[basename(path).replace(/(?<=^php-fpm).*/, '')]?.(path)
  process.exit(0)
} catch (error) {
  console.log(error.message)
  process.exit(1)
}
