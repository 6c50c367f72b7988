import { spawn } from 'node:child_process'
import { mkdtempSync, readFileSync, rmSync, writeFileSync } from 'node:fs'
import { tmpdir } from 'node:os'
import { join } from 'node:path'
import { setTimeout as sleep } from 'node:timers/promises'
import { connect } from 'amqplib'
import { freePort } from '../ports.js'

/** Debian's launcher on PATH switches user, and ignores the environment. This one does neither. */
export const RABBITMQ_SERVER = process.env.RABBITMQ_SERVER ?? '/usr/lib/rabbitmq/bin/rabbitmq-server'
const START_TIMEOUT = 55_000

/** A broker of its own on loopback. `restart(whileDown)` keeps its port and its data. */
export async function startRabbitmq() {
  const folder = mkdtempSync(join(tmpdir(), 'lameduck-rabbitmq-'))
  const [port, distributionPort, epmdPort] = [await freePort(), await freePort(), await freePort()]
  const url = `amqp://127.0.0.1:${port}`
  writeFileSync(join(folder, 'rabbitmq.conf'), `listeners.tcp.1 = 127.0.0.1:${port}\n`)
  writeFileSync(join(folder, 'plugins'), '[].\n')
  const env = {
    PATH: process.env.PATH,
    LANG: 'C.UTF-8',
    HOME: folder,
    ERL_EPMD_PORT: epmdPort,
    ERL_EPMD_ADDRESS: '127.0.0.1',
    RABBITMQ_NODENAME: 'test@localhost',
    RABBITMQ_DIST_PORT: distributionPort,
    RABBITMQ_CONFIG_FILE: join(folder, 'rabbitmq.conf'),
    RABBITMQ_ENABLED_PLUGINS_FILE: join(folder, 'plugins'),
    RABBITMQ_MNESIA_BASE: join(folder, 'db'),
    RABBITMQ_LOG_BASE: join(folder, 'log'),
    RABBITMQ_PID_FILE: join(folder, 'pid'),
    RABBITMQ_SERVER_ADDITIONAL_ERL_ARGS: '-start_epmd false -kernel inet_dist_use_interface {127,0,0,1}',
  }
  const running = new Set()
  let output = ''
  let broker

  function launch(command, args) {
    const child = spawn(command, args, { env, cwd: folder, detached: true, stdio: ['ignore', 'pipe', 'pipe'] })
    for (const stream of [child.stdout, child.stderr])
      stream.on('data', (chunk) => (output = (output + chunk).slice(-4000)))
    child.on('error', (error) => (output += error.message))
    const entry = {
      child,
      closed: new Promise((resolve) => child.on('close', resolve)).then(() => running.delete(entry)),
    }
    running.add(entry)
    return entry
  }

  async function boot() {
    broker = launch(RABBITMQ_SERVER, [])
    for (const deadline = Date.now() + START_TIMEOUT; running.has(broker) && Date.now() < deadline; await sleep(100)) {
      const connection = await connect(url).catch(() => {})
      if (connection) return connection.close()
    }
    await stop()
    throw new Error(`RabbitMQ did not start:\n${output}`)
  }

  function kill() {
    for (const { child } of running) {
      try {
        process.kill(-child.pid, 'SIGKILL')
      } catch {
        // It ended a moment ago.
      }
    }
    rmSync(folder, { recursive: true, force: true, maxRetries: 5 })
  }

  async function stop() {
    process.off('exit', kill)
    kill()
    await Promise.all([...running].map(({ closed }) => closed))
  }

  async function restart(whileDown) {
    process.kill(Number(readFileSync(env.RABBITMQ_PID_FILE, 'utf8')), 'SIGTERM')
    await broker.closed
    await whileDown?.()
    await boot()
  }

  process.on('exit', kill)
  launch('epmd', ['-address', '127.0.0.1', '-port', String(epmdPort)])
  await boot()
  return { url, stop, restart }
}
