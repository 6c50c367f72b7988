import { spawn } from 'node:child_process'
import { EventEmitter, once } from 'node:events'
import { mkdtempSync, rmSync, writeFileSync } from 'node:fs'
import { tmpdir } from 'node:os'
import { delimiter, join } from 'node:path'
import { createInterface } from 'node:readline'
import { freePort } from '../../test/support/ports.js'

export const CHECK_INTERVAL = 100

/** It retries nothing, so every loss reaches the client. */
export const HAPROXY_DEFAULTS = `defaults
  mode http
  retries 0
  timeout connect 5s
  timeout client 30s
  timeout server 30s
  timeout check 5s`

const configure = (port, slots) => `
global
  maxconn 2000
  log stdout format raw local0
${HAPROXY_DEFAULTS}
listen app
  log global
  http-reuse always
  bind 127.0.0.1:${port}
  http-request capture req.hdr(x-attempt) len 20
  log-format "attempt %[capture.req.hdr(0)] %s %ts"
  option httpchk GET /health/ready
${slots.map((slot) => `  server ${slot} 127.0.0.1:${slot} check inter ${CHECK_INTERVAL}ms fall 2 rise 1`).join('\n')}
`

/**
 * A slot is a port on which a replica may listen.
 * `routes` tells, by the X-Attempt header, which slot got a request and HAProxy's termination state for it.
 */
export async function startHaproxy(slotCount, signal) {
  const ports = new Set()
  while (ports.size <= slotCount) ports.add(await freePort())
  const [port, ...slots] = ports
  const folder = mkdtempSync(join(tmpdir(), 'lameduck-haproxy-'))
  writeFileSync(join(folder, 'config'), configure(port, slots))
  const env = { PATH: `${process.env.PATH}${delimiter}/usr/sbin` }
  const child = spawn('haproxy', ['-db', '-f', 'config'], { cwd: folder, env, stdio: ['ignore', 'pipe', 'pipe'] })
  const closed = new Promise((resolve) => child.on('close', resolve))
  let output = ''
  child.stderr.on('data', (chunk) => (output = (output + chunk).slice(-2000)))
  child.on('error', (error) => (output = `${error.message}. Get it with: apt-get install haproxy`))

  const routes = new Map()
  const states = new Map()
  const changes = new EventEmitter().setMaxListeners(0)
  createInterface({ input: child.stdout }).on('line', (line) => {
    const route = /^attempt (\d+) (\S+) (\S+)/.exec(line)
    if (route) routes.set(Number(route[1]), { slot: Number(route[2]), termination: route[3] })
    const change = /^Server app\/(\d+) is (UP|DOWN)/.exec(line)
    if (!change) return
    states.set(Number(change[1]), change[2])
    changes.emit('change')
  })

  async function until(slot, state) {
    while (states.get(slot) !== state) await once(changes, 'change', { signal })
  }

  function kill() {
    child.kill('SIGKILL')
    rmSync(folder, { recursive: true, force: true })
  }
  process.once('exit', kill)

  // HAProxy takes every slot to be up until its first check.
  await Promise.race([
    Promise.all(slots.map((slot) => until(slot, 'DOWN'))),
    closed.then(() => Promise.reject(new Error(`HAProxy did not start:\n${output}`))),
  ])
  return {
    url: `http://127.0.0.1:${port}`,
    slots,
    routes,
    until,
    async stop() {
      process.off('exit', kill)
      kill()
      await closed
    },
  }
}
