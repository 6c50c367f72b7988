import { once } from 'node:events'
import { chmodSync, mkdtempSync, rmSync, writeFileSync } from 'node:fs'
import { connect } from 'node:net'
import { tmpdir } from 'node:os'
import { join } from 'node:path'
import { vi } from 'vitest'
import { HAPROXY_DEFAULTS } from '../../bench/soak/haproxy.js'
import { findProgram } from './programs.js'
import { freePort, run } from './service.js'

export function untilListening(port) {
  return vi.waitFor(
    async () => {
      const socket = connect(port, '127.0.0.1')
      await once(socket, 'connect')
      socket.destroy()
    },
    { timeout: 20_000 },
  )
}

async function startProxy(t, program, configure, args) {
  const folder = mkdtempSync(join(tmpdir(), `lameduck-${program}-`))
  // Started by root, nginx runs its workers as nobody.
  chmodSync(folder, 0o755)
  t.onTestFinished(() => rmSync(folder, { recursive: true, force: true }))
  const port = await freePort()
  writeFileSync(join(folder, 'config'), configure(port, folder))
  run(t, findProgram(program), args(folder), { cwd: folder })
  await untilListening(port)
  return { url: `http://127.0.0.1:${port}`, folder }
}

/** Balances over the ports whose /health/ready passes. It retries nothing, so every loss shows. */
export function startHaproxy(t, ports) {
  const configure = (port) => `
global
  maxconn 1000
${HAPROXY_DEFAULTS}
listen app
  bind 127.0.0.1:${port}
  option httpchk GET /health/ready
${ports.map((target) => `  server s${target} 127.0.0.1:${target} check inter 200ms fall 2 rise 1`).join('\n')}
`
  return startProxy(t, 'haproxy', configure, () => ['-db', '-f', 'config'])
}

/** Sends everything to the first port, and to the second once the shell command `switchOver` has run. */
export async function startNginx(t, [blue, green]) {
  const configure = (port, folder) => `
daemon off; pid nginx.pid; events {}
http {
  access_log off;
  ${['client_body', 'proxy', 'fastcgi', 'uwsgi', 'scgi'].map((name) => `${name}_temp_path ${name};`).join(' ')}
  server {
    listen 127.0.0.1:${port};
    location / {
      if (-f ${folder}/switched) { proxy_pass http://127.0.0.1:${green}; }
      proxy_pass http://127.0.0.1:${blue};
    }
  }
}
`
  const args = (folder) => ['-p', folder, '-c', 'config', '-e', 'stderr']
  const { url, folder } = await startProxy(t, 'nginx', configure, args)
  return { url, switchOver: `touch '${folder}/switched'` }
}
