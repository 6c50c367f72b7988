import { spawn } from 'node:child_process'
import { once } from 'node:events'
import { text } from 'node:stream/consumers'
import { fileURLToPath } from 'node:url'

const MAIN = fileURLToPath(new URL('../../dist/cli/main.js', import.meta.url))

export async function lameduck(cwd, args, { stdin = '', env = {} } = {}) {
  const child = spawn(process.execPath, [MAIN, ...args], {
    cwd,
    env: { ...process.env, FORCE_COLOR: '0', ...env },
    timeout: 25_000,
  })
  // It may refuse its input before the end.
  child.stdin.on('error', () => {}).end(stdin)
  const [stdout, stderr, [code]] = await Promise.all([text(child.stdout), text(child.stderr), once(child, 'close')])
  return { code, stdout, stderr }
}

/** The grace period is on line 8, and the first of `container` on line 12. */
export function deployment({ name = 'api', grace = '45', container = [] } = {}) {
  return `apiVersion: apps/v1
kind: Deployment
metadata: { name: ${name} }
spec:
  template:
    metadata: { labels: { app: ${name} } }
    spec:
      terminationGracePeriodSeconds: ${grace}
      containers:
        - name: main
          image: example/api:1
${container.map((line) => `          ${line}\n`).join('')}`
}

export const sleepFor = (seconds) => `lifecycle: { preStop: { sleep: { seconds: ${seconds} } } }`
