// biome-ignore-all lint/suspicious/noTemplateCurlyInString: these are the shell's placeholders
import { once } from 'node:events'
import { chmodSync, readFileSync } from 'node:fs'
import { createServer } from 'node:http'
import { describe, expect, test } from 'vitest'
import { runCheck } from '../../src/check/check.js'
import { SERVERS } from '../../src/programs/servers.js'
import { findProgram, installed } from '../support/programs.js'
import { untilListening } from '../support/proxies.js'
import { freePort, run } from '../support/service.js'
import { folderOf } from './support.js'

const NO_LIMIT = Number.POSITIVE_INFINITY
const HOOK = 'unix_signal:15 gracefully_kill_them_all'
const ASP_NET = 'mcr.microsoft.com/dotnet/aspnet'

/** A Deployment with the default grace period of 30 s, and the source of its image. */
function service(command, { from = 'debian:12', lines = '', container = {}, files = {} } = {}) {
  const words = typeof command === 'string' ? command.split(' ') : command
  const spec = { template: { spec: { containers: [{ name: 'shop', image: 'acme/shop', ...container }] } } }
  return {
    'shop.json': JSON.stringify({ apiVersion: 'apps/v1', kind: 'Deployment', metadata: { name: 'shop' }, spec }),
    'shop/Dockerfile': `FROM ${from}\nWORKDIR /app\nCOPY . .\n${lines}\n${words ? `CMD ${JSON.stringify(words)}` : ''}\n`,
    ...Object.fromEntries(Object.entries(files).map(([path, text]) => [`shop/${path}`, text])),
  }
}
const file = (path, text) => ({ files: { [path]: text } })
const env = (variable) => ({ lines: `ENV ${variable}` })
const signal = (name) => ({ lines: `STOPSIGNAL ${name}` })
const hook = (...command) => ({ container: { lifecycle: { preStop: { exec: { command } } } } })

async function check(t, files) {
  const { workloads, findings } = await runCheck({ cwd: folderOf(t, files) })
  const named = findings.map(({ severity, rule }) => `${severity} ${rule}`)
  return { app: workloads[0].containers[0].app, findings, named }
}

const TIMEOUTS = [
  ['gunicorn', 30, 'gunicorn a:app'],
  ['gunicorn', 9, 'python -m gunicorn --graceful-timeout=9 a:app', env('GUNICORN_CMD_ARGS="--graceful-timeout 8"')],
  ['gunicorn', 8, 'gunicorn a:app', env('GUNICORN_CMD_ARGS="--graceful-timeout 8"')],
  ['gunicorn', 7, 'gunicorn a:app', file('gunicorn.conf.py', '# graceful_timeout = 1\ngraceful_timeout = 7 # s\n')],
  ['gunicorn', 6, ['sh', '-c', 'exec gunicorn --graceful-timeout ${T:-6} a:app']],
  ['gunicorn', undefined, 'gunicorn a:app', file('gunicorn.conf.py', 'graceful_timeout = 2 * 60\n')],
  ['gunicorn', undefined, 'gunicorn -c missing.py a:app'],
  ['uvicorn', NO_LIMIT, 'uvicorn a:app'],
  ['uvicorn', 12, 'uvicorn a:app', env('UVICORN_TIMEOUT_GRACEFUL_SHUTDOWN=12')],
  ['uwsgi', 60, ['uwsgi', '--hook-master-start', HOOK]],
  ['uwsgi', 20, 'uwsgi --ini a.ini', file('a.ini', `hook-master-start = ${HOOK}\nworker-reload-mercy = 20\n`)],
  ['celery', NO_LIMIT, 'celery -A shop worker'],
  [
    'celery',
    20,
    'celery worker',
    { ...env('REMAP_SIGTERM=SIGQUIT'), ...file('c.py', 'worker_soft_shutdown_timeout = 20') },
  ],
  [undefined, undefined, 'celery -A shop beat'],
  ['puma', NO_LIMIT, 'bundle exec puma'],
  ['puma', 30, 'bundle exec puma -w 2'],
  ['puma', 15, 'bundle exec puma', file('config/puma.rb', 'workers 2\nworker_shutdown_timeout 15\n')],
  ['puma', NO_LIMIT, 'bin/rails server', file('Gemfile', 'gem "puma"\n')],
  ['sidekiq', 25, 'bundle exec sidekiq'],
  ['sidekiq', 8, 'bundle exec sidekiq', file('config/sidekiq.yml', ':pool_timeout: 3\n:timeout: 8\n')],
  ['nginx', NO_LIMIT, undefined, { from: 'nginx:1.27' }],
  ['nginx', 120, ['nginx', '-g', 'daemon off; worker_shutdown_timeout 2m;']],
  ['phpFpm', 20, undefined, { from: 'php:8.3-fpm', ...file('zz.conf', '[global]\nprocess_control_timeout = 20s\n') }],
  ['pm2', 1.6, 'pm2-runtime a.js'],
  ['pm2', 1.6, 'pm2-runtime --kill-timeout 9000 a.js'],
  ['pm2', 9, 'pm2-runtime a.config.js', file('a.config.js', 'module.exports = { apps: [{ kill_timeout: 9000 }] }')],
  ['supervisord', 10, 'supervisord -c s.conf', file('s.conf', '[program:a]\nstopwaitsecs=5\n[program:b]\n')],
  ['supervisord', 25, 'supervisord -c s.conf', file('s.conf', '[program:a]\nstopwaitsecs=25\n[program:b]\n')],
  ['aspNet', 30, 'dotnet Shop.dll', { from: `${ASP_NET}:8.0` }],
  ['aspNet', 5, 'dotnet Shop.dll', { from: `${ASP_NET}:6.0` }],
  ['aspNet', 20, 'dotnet Shop.dll', { from: `${ASP_NET}:6.0`, ...env('DOTNET_SHUTDOWNTIMEOUTSECONDS=20') }],
  ['aspNet', undefined, 'dotnet Shop.dll', { from: `${ASP_NET}:5.0`, ...env('DOTNET_SHUTDOWNTIMEOUTSECONDS=20') }],
  ['aspNet', undefined, 'dotnet Shop.dll', { from: `${ASP_NET}:8.0`, ...file('A.cs', 'o.ShutdownTimeout = limit;') }],
]

test.for(TIMEOUTS)('case %#: %s waits for %s seconds', async ([kind, seconds, command, options], t) => {
  const { app } = await check(t, service(command, options))
  expect([app?.kind, app?.shutdown?.value]).toEqual([kind, seconds && seconds * 1000])
})

test('every server has a case here and a row in the manual', () => {
  const manual = readFileSync(new URL('../../docs/servers.md', import.meta.url), 'utf8')
  const missing = Object.entries(SERVERS).filter(
    ([kind, { name }]) => !TIMEOUTS.some(([each]) => each === kind) || !manual.includes(`\n| ${name}`),
  )
  expect(missing).toEqual([])
})

test.for([
  [['error budget-exceeds-grace'], 'gunicorn a:app', file('gunicorn.conf.py', 'graceful_timeout = 85')],
  [['warning budget-exceeds-grace'], 'gunicorn a:app', file('gunicorn.conf.py', 'if a:\n  graceful_timeout = 85')],
  [['error stop-signal'], 'gunicorn a:app', signal('SIGINT')],
  [['warning stop-signal'], 'gunicorn a:app', { from: 'nginx:1.27' }],
  [['warning stop-signal'], 'node a.js', { lines: 'ENV LAMEDUCK_GRACE_PERIOD=30s\nSTOPSIGNAL SIGQUIT' }],
  [['warning stop-signal'], 'nginx'],
  [[], 'nginx', signal('3')],
  [[], 'nginx', { from: 'nginx:1.27' }],
  [[], 'nginx', { from: 'acme/base' }],
  [[], 'nginx', hook('nginx', '-s', 'quit')],
  [[], 'dumb-init --rewrite 15:3 nginx'],
  [['warning graceful-off'], 'uwsgi --master'],
  [['warning graceful-off'], 'uwsgi --master --die-on-term'],
  [[], ['uwsgi', '--master', '--hook-master-start', HOOK, '--worker-reload-mercy', '20']],
  [[], 'uwsgi --ini missing.ini'],
  [['warning graceful-off'], undefined, { from: 'php:8.3-fpm' }],
  [['warning graceful-off'], 'celery worker', env('REMAP_SIGTERM=SIGQUIT')],
  [
    [],
    'celery worker',
    { ...env('REMAP_SIGTERM=SIGQUIT'), ...file('c.py', 'CELERY_WORKER_SOFT_SHUTDOWN_TIMEOUT = 20') },
  ],
])('case %#: %j for %s', async ([expected, command, options], t) => {
  expect((await check(t, service(command, options))).named).toEqual(expected)
})

test.for([
  ['--graceful-timeout', 90, (time) => service(`gunicorn --graceful-timeout ${time} a:app`)],
  ['graceful_timeout', 90, (time) => service('gunicorn a:app', file('gunicorn.conf.py', `graceful_timeout = ${time}`))],
  ['PM2_KILL_TIMEOUT', 90_000, (time) => service('pm2-runtime a.js', env(`PM2_KILL_TIMEOUT=${time}`))],
])('the fix names %s where that is set, with a value that fits', async ([setting, time, files], t) => {
  const [{ fix }] = (await check(t, files(time))).findings
  const [, suggested] = new RegExp(`set ${setting} to (\\d+)\\.`).exec(fix)
  const { named, app } = await check(t, files(suggested))
  expect([named, app.shutdown.value]).toEqual([[], 24_000])
})

test('a server with no limit gets a grace period that is a number', async (t) => {
  const [{ fix }] = (await check(t, service('uvicorn a:app', hook('sleep', '40')))).findings
  expect(fix).toMatch(/terminationGracePeriodSeconds: \d+/)
})

/** Each passes a request on to `upstream`, and logs `stopping` once it has acted on a graceful signal. */
const REAL = {
  gunicorn: {
    args: (port) => ['--bind', `127.0.0.1:${port}`, 'app:app'],
    stopping: /Handling signal: term/,
    files: (_, upstream) => ({
      'app.py': `import http.client
def app(environ, respond):
    upstream = http.client.HTTPConnection('127.0.0.1', ${upstream})
    upstream.request('GET', '/')
    body = upstream.getresponse().read()
    respond('200 OK', [])
    return [body]
`,
    }),
  },
  nginx: {
    args: (_, folder) => ['-p', folder, '-c', 'nginx.conf', '-e', 'stderr'],
    stopping: /gracefully shutting down/,
    files: (port, upstream) => ({
      'nginx.conf': `daemon off; pid nginx.pid; error_log stderr notice; events {}
http {
  access_log off;
  ${['client_body', 'proxy', 'fastcgi', 'uwsgi', 'scgi'].map((name) => `${name}_temp_path ${name};`).join(' ')}
  server { listen 127.0.0.1:${port}; location / { proxy_pass http://127.0.0.1:${upstream}; } }
}`,
    }),
  },
}

for (const [program, { args, stopping, files }] of Object.entries(REAL)) {
  describe.skipIf(!installed(program, `apt-get install ${program}`)).concurrent(`the real ${program}`, () => {
    test.for(['SIGTERM', 'SIGINT', 'SIGQUIT'])('loses a request on %s just if check says so', async (name, t) => {
      const upstream = createServer().listen(0, '127.0.0.1')
      t.onTestFinished(() => void upstream.close().closeAllConnections())
      await once(upstream, 'listening')
      const port = await freePort()
      const cwd = folderOf(t, files(port, upstream.address().port))
      // Started by root, nginx runs its workers as nobody.
      chmodSync(cwd, 0o755)
      const server = run(t, findProgram(program), args(port, cwd), { cwd })
      await untilListening(port)
      const answer = fetch(`http://127.0.0.1:${port}`)
        .then((response) => response.text())
        .catch(() => 'lost')
      const [, held] = await once(upstream, 'request')
      server.child.kill(name)
      await Promise.race([answer, server.line(stopping).catch(() => {})])
      held.end('finished')

      const { named } = await check(t, service(program, signal(name)))
      t.expect(named).toEqual((await answer) === 'finished' ? [] : ['error stop-signal'])
    })
  })
}
