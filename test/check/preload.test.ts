import { expect, test } from 'vitest'
import { runCheck } from '../../src/check/check.js'
import { folderOf } from './support.js'

const FLAG = '--import lameduck/register'
const cmd = (line) => `CMD ${JSON.stringify(line.split(' '))}`
const PLAIN = cmd('node server.js')
const manifest = (fields) => ({ 'shop/package.json': JSON.stringify({ name: 'shop', ...fields }) })
const npmStart = (start) => [cmd('npm start'), manifest({ scripts: { start } })]
const script = (text) => [`ENTRYPOINT ["./run.sh"]\n${PLAIN}`, { 'shop/run.sh': `#!/bin/sh\n${text}\n` }]

/** Checks a routed Deployment that has no hook and no probe, and whose Dockerfile ends with `ending`. */
async function check(t, ending, files = {}, { env = {}, ...container } = {}) {
  const labels = { app: 'shop' }
  const variables = Object.entries(env).map(([name, value]) => ({ name, value }))
  const containers = [{ name: 'shop', image: 'acme/shop', env: variables, ...container }]
  const resource = (apiVersion, kind, spec) => JSON.stringify({ apiVersion, kind, metadata: { name: 'shop' }, spec })
  const cwd = folderOf(t, {
    'deployment.json': resource('apps/v1', 'Deployment', { template: { metadata: { labels }, spec: { containers } } }),
    'service.json': resource('v1', 'Service', { selector: labels, ports: [{ port: 8080 }] }),
    ...(ending && { 'shop/Dockerfile': `FROM node:22\nWORKDIR /app\nCOPY . .\n${ending}\n`, ...manifest() }),
    ...files,
  })
  const { workloads, findings } = await runCheck({ cwd })
  return {
    kind: workloads[0].containers[0].app?.kind,
    fixes: Object.fromEntries(findings.map(({ rule, fix }) => [rule, fix])),
  }
}

test.for([
  [cmd(`node ${FLAG} server.js`)],
  [cmd('node --import=lameduck/register server.js')],
  [cmd('node -r dotenv/config --env-file .env -r lameduck/register server.js')],
  [cmd('node --require ./node_modules/lameduck/dist/register.cjs server.js')],
  [cmd('tini -- node --require=./lameduck-register.cjs server.js')],
  [cmd(`npx tsx ${FLAG} server.ts`)],
  [`CMD NODE_OPTIONS="${FLAG}" exec node server.js`],
  [`ENV NODE_OPTIONS="--enable-source-maps ${FLAG}"\n${PLAIN}`],
  [`ENV NODE_OPTIONS="${FLAG}"\n${cmd('node_modules/.bin/react-router-serve build.js')}`],
  npmStart(`node ${FLAG} server.js`),
  npmStart(`cross-env NODE_OPTIONS='${FLAG}' next start`),
  npmStart(`pm2-runtime server.js --node-args='${FLAG}'`),
  script(`exec node $FLAGS ${FLAG} server.js`),
  script(`export NODE_OPTIONS="${FLAG}"\nNODE_OPTIONS="$NODE_OPTIONS --no-warnings"\nexec "$@"`),
  script(`exec env NODE_OPTIONS="${FLAG}" "$@"`),
  [PLAIN, {}, { env: { NODE_OPTIONS: FLAG } }],
  [undefined, {}, { env: { NODE_OPTIONS: FLAG } }],
  [undefined, {}, { command: ['node', '-r', 'lameduck/register', 'server.js'] }],
])('the preload is seen in %j %j %j', async ([ending, files, container], t) => {
  const { kind, fixes } = await check(t, ending, files, container)
  expect([kind, fixes['no-drain-delay']]).toEqual(['lameduck', undefined])
})

test.for([
  [cmd(`node server.js ${FLAG}`)],
  [cmd('node -r ts-node/register server.js')],
  [cmd('node -r not-lameduck/register server.js')],
  [`ENV NODE_OPTIONS="${FLAG}"\n${PLAIN}`, {}, { env: { NODE_OPTIONS: '--no-warnings' } }],
  [cmd(`node ${FLAG} server.js`), {}, { args: ['node', 'server.js'] }],
  [...script('export NODE_OPTIONS=--no-warnings\nexec "$@"'), { env: { NODE_OPTIONS: FLAG } }],
  script(`NODE_OPTIONS="${FLAG}" node migrate.js\nexec "$@"`),
])('the preload does not reach the app in %j %j %j, and is the first fix', async ([ending, files, container], t) => {
  const { kind, fixes } = await check(t, ending, files, container)
  expect(kind).toBe('node')
  expect(fixes['no-drain-delay']).toMatch(/^Start the app with node --import lameduck\/register.*preStop/)
})

test('another runtime ignores NODE_OPTIONS', async (t) => {
  expect((await check(t, cmd('nginx'), {}, { env: { NODE_OPTIONS: FLAG } })).kind).toBe('nginx')
})

test.for([
  `ExecStart=/usr/bin/node ${FLAG} server.js`,
  `Environment="NODE_OPTIONS=${FLAG}"\nExecStart=/usr/bin/npm start`,
])('the preload is seen in a unit with %j', async (lines, t) => {
  const { workloads } = await runCheck({ cwd: folderOf(t, { 'shop.service': `[Service]\n${lines}\n` }) })
  expect(workloads[0].containers[0].app).toMatchObject({ kind: 'lameduck', certain: true })
})

test.for([
  [{}, 'on /health/ready.'],
  [{ LAMEDUCK_READY_PATH: '/readyz' }, 'on /readyz.'],
  [{ LAMEDUCK_READY_PATH: '/readyz?token=hunter2' }, 'on the path in LAMEDUCK_READY_PATH.'],
  [{ LAMEDUCK_PROBE_PORT: '9000' }, 'on /health/ready, at the port in LAMEDUCK_PROBE_PORT.'],
])('with %j, readiness is to be probed %s', async ([env, where], t) => {
  const { fixes } = await check(t, cmd(`node ${FLAG} server.js`), {}, { env })
  expect(fixes).toEqual({ 'no-readiness-probe': `Add a readinessProbe ${where}` })
})

test.for([
  ['STOPSIGNAL SIGQUIT', {}, 'List SIGQUIT in LAMEDUCK_SIGNALS.'],
  ['STOPSIGNAL 3', { LAMEDUCK_SIGNALS: 'SIGTERM, SIGQUIT' }, undefined],
  ['STOPSIGNAL INT', {}, undefined],
  ['', { LAMEDUCK_SIGNALS: 'SIGQUIT' }, 'List SIGTERM in LAMEDUCK_SIGNALS.'],
])('the stop signal of %j is held against %j', async ([line, env, fix], t) => {
  const { fixes } = await check(t, `${line}\n${cmd(`node ${FLAG} server.js`)}`, {}, { env })
  expect(fixes['stop-signal']).toBe(fix)
})

test.for([
  ['LAMEDUCK_SIGNAL', 'LAMEDUCK_SIGNALS'],
  ['LAMEDUCK_READINESS_PATH', 'LAMEDUCK_READY_PATH'],
  ['LAMEDUCK_LIVENESS_PATH', 'LAMEDUCK_LIVE_PATH'],
  ['LAMEDUCK_HEALTH_PORT', 'LAMEDUCK_PROBE_PORT'],
])('%s is taken to mean %s', async ([name, meant], t) => {
  expect((await check(t, PLAIN, {}, { env: { [name]: '1' } })).fixes['ignored-setting']).toBe(`Move it to ${meant}.`)
})
