// biome-ignore-all lint/suspicious/noTemplateCurlyInString: these are the shell's placeholders
import { once } from 'node:events'
import { chmodSync, readFileSync } from 'node:fs'
import { createServer } from 'node:http'
import { dirname } from 'node:path'
import { expect, test } from 'vitest'
import { runCheck } from '../../src/check/check.js'
import { SERVERS } from '../../src/programs/servers.js'
import { findProgram, installed } from '../support/programs.js'
import { untilListening } from '../support/proxies.js'
import { startRedis } from '../support/servers/redis.js'
import { freePort, run } from '../support/service.js'
import { REAL_SERVERS } from './real-servers.js'
import { folderOf } from './support.js'

const NO_LIMIT = Number.POSITIVE_INFINITY
const HOOK = 'unix_signal:15 gracefully_kill_them_all'
const ASP_NET = 'mcr.microsoft.com/dotnet/aspnet'
const HOST_OPTIONS = '{ "HostOptions": { "shutdownTimeout": "00:00:10" } }'

/** A Deployment with the default grace period of 30 s, and the source of its image. */
function service(command, { from = 'debian:12', lines = '', container = {}, files = {}, name = 'shop' } = {}) {
  const words = typeof command === 'string' ? command.split(' ') : command
  const spec = { template: { spec: { containers: [{ name: 'shop', image: 'acme/shop', ...container }] } } }
  return {
    'shop.json': JSON.stringify({ apiVersion: 'apps/v1', kind: 'Deployment', metadata: { name }, spec }),
    'shop/Dockerfile': `FROM ${from}\nWORKDIR /app\nCOPY . .\n${lines}\n${words ? `CMD ${JSON.stringify(words)}` : ''}\n`,
    ...Object.fromEntries(Object.entries(files).map(([path, text]) => [`shop/${path}`, text])),
  }
}
const file = (path, text) => ({ files: { [path]: text } })
const script = (path, text) => file(path, `#!/bin/sh\n${text}\n`)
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
  ['gunicorn', 5, 'gunicorn -c python:conf.web a:app', file('conf/web.py', 'graceful_timeout = 5\n')],
  ['gunicorn', 4, 'gunicorn a:app', file('gunicorn.conf.py', 'graceful_timeout = int(os.getenv("WAIT", "4"))\n')],
  ['gunicorn', undefined, 'gunicorn a:app', file('gunicorn.conf.py', 'graceful_timeout = int(os.getenv("W", 4)) * 9')],
  ['gunicorn', 30, 'start', { lines: 'ENV PATH="/app/scripts:$PATH"', ...script('scripts/start', 'exec gunicorn a') }],
  ['uvicorn', NO_LIMIT, 'uv run --with httpx uvicorn a:app'],
  ['celery', NO_LIMIT, './start', script('start', 'celery worker &\ntail -f log')],
  [
    'celery',
    NO_LIMIT,
    undefined,
    {
      container: { image: 'acme/other', name: 'other', args: ['celery', 'worker'] },
      name: 'other',
      ...file('a/Dockerfile', ''),
    },
  ],
  ['puma', NO_LIMIT, 'bundle exec puma', file('config/puma.rb', 'workers = 2\n')],
  ['puma', 12, 'puma -w 2', file('config/puma.rb', 'worker_shutdown_timeout ENV.fetch("WAIT") { 12 }\n')],
  ['puma', NO_LIMIT, 'bin/thrust bin/rails server', file('Gemfile', 'gem "puma"\n')],
  ['phpFpm', 9, 'docker-php-entrypoint php-fpm', file('zz.conf', 'process_control_timeout = 9\n')],
  [
    'supervisord',
    20,
    'supervisord -n',
    { files: { 'conf.d/a.conf': '[program:a]\n', 'conf.d/b.conf': '[program:b]\nstopwaitsecs=20\n' } },
  ],
  ['uvicorn', NO_LIMIT, 'uvicorn a:app'],
  ['uvicorn', 12, 'uvicorn a:app', env('UVICORN_TIMEOUT_GRACEFUL_SHUTDOWN=12')],
  ['uvicorn', NO_LIMIT, 'uv run fastapi run app/main.py'],
  ['uvicorn', NO_LIMIT, 'fastapi run', env('UVICORN_TIMEOUT_GRACEFUL_SHUTDOWN=12')],
  [undefined, undefined, 'fastapi deploy'],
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
  ['aspNet', undefined, 'dotnet Shop.dll', { from: `${ASP_NET}:8.0`, ...file('appsettings.json', HOST_OPTIONS) }],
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
  [['warning entrypoint-without-exec'], './start', script('start', 'celery worker &\nexec gunicorn a')],
  [['warning shell-form'], ['sh', '-c', 'php-fpm -D && exec nginx'], { from: 'php:8-fpm-alpine' }],
  [[], './start', script('start', 'nginx &\ncelery beat &\nexec gunicorn a')],
  [[], './start', script('start', 'gunicorn warm:app &\nkill $!\nexec gunicorn a')],
  [['error shell-form'], ['sh', '-c', 'dotnet A.dll'], { from: `${ASP_NET}:8.0` }],
  [['error entrypoint-without-exec'], './start', { from: 'nginxinc/nginx-unprivileged', ...script('start', 'nginx') }],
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

test.for([
  ['/srv/venv/bin/gunicorn a:app', { 'requirements.txt': '' }, 30_000],
  ['/srv/venv/bin/gunicorn a:app', {}, undefined],
  ['/srv/venv/bin/gunicorn -c /srv/shop/conf/web.py a:app', { 'conf/web.py': 'graceful_timeout = 7' }, 7000],
  ['/opt/rbenv exec bundle exec sidekiq', { Gemfile: '', 'config/sidekiq.yml': ':timeout: 100' }, 100_000],
])('a unit that runs %s beside %j has a timeout of %s, as a guess', async ([command, files, timeout], t) => {
  const { app } = await check(t, { 'deploy/a.service': `[Service]\nExecStart=${command}\n`, ...files })
  expect(app.shutdown.value).toBe(timeout)
  if (timeout) expect(app.certain).toBe(false)
})

test("a stock image's server is what is run, and its mounted file is read", async (t) => {
  const files = {
    'compose.yaml': 'services:\n  proxy: { image: nginx, volumes: ["./proxy.conf:/etc/nginx/nginx.conf"] }',
    'proxy.conf': 'worker_shutdown_timeout 60s;',
  }
  const [{ signalPath, app }] = (await runCheck({ cwd: folderOf(t, files) })).workloads[0].containers
  expect([signalPath?.map(({ program }) => program), app.shutdown.value]).toEqual([['nginx'], 60_000])
})

test('the fix for a server that runs as a daemon keeps it in the foreground', async (t) => {
  const { findings } = await check(t, service(['sh', '-c', 'php-fpm -D | tail -f log'], { from: 'php:8-fpm' }))
  expect(findings.find(({ rule }) => rule === 'shell-form').fix).toMatch(
    /^Remove the pipe\. Keep the app in the foreground/,
  )
})

test('the one Dockerfile that no other ECS container uses is guessed to be the last one’s', async (t) => {
  const containerDefinitions = [
    { name: 'backend', image: '${APP}' },
    { name: 'proxy', image: '${PROXY}' },
  ]
  const { app } = await check(t, {
    'a.json': JSON.stringify({ family: 'shop', containerDefinitions }),
    'site/Dockerfile': 'FROM python:3\nCMD ["gunicorn", "a"]',
    'proxy/Dockerfile': 'FROM nginx',
  })
  expect([app?.shutdown.value, app?.certain]).toEqual([30_000, false])
})

test('a server with no limit gets a grace period that is a number', async (t) => {
  const [{ fix }] = (await check(t, service('uvicorn a:app', hook('sleep', '40')))).findings
  expect(fix).toMatch(/terminationGracePeriodSeconds: \d+/)
})

/** Signals a real server while its work is in flight. Gives what became of the work, and what check foretold. */
async function stopDuringWork(t, { command, files, ask, stopping, needsRedis }, name) {
  const upstream = createServer().listen(0, '127.0.0.1')
  t.onTestFinished(() => void upstream.close().closeAllConnections())
  await once(upstream, 'listening')
  const redis = needsRedis && (await startRedis())
  if (redis) t.onTestFinished(redis.stop)
  const where = { port: await freePort(), upstream: upstream.address().port, redis: redis?.url }
  const cwd = folderOf(t, files(where))
  // Started by root, nginx runs its workers as nobody.
  chmodSync(cwd, 0o755)
  const [program, ...args] = command(where).split(' ')
  const path = findProgram(program)
  // A script needs the interpreter that it was installed with.
  const server = run(t, path, args, { cwd, env: { PATH: `${dirname(path)}:${process.env.PATH}` } })
  const exited = once(server.child, 'exit').then(() => 'lost')

  const endedEarly = exited.then(() => Promise.reject(new Error(`${program} ended early:\n${server.lines.join('\n')}`)))
  if (ask) await Promise.race([untilListening(where.port), endedEarly])
  const answer = ask?.(where.port, cwd).catch(() => 'lost')
  const [, held] = await Promise.race([once(upstream, 'request'), endedEarly])
  const reported = once(upstream, 'request').then(([, response]) => response.end() && 'finished')
  const outcome = answer ?? Promise.race([reported, exited])
  server.child.kill(name)
  await Promise.race([outcome, ...(stopping ? [server.line(stopping).catch(() => {})] : [])])
  held.end('finished')

  const { named } = await check(t, service(command(where), { ...signal(name), files: files(where) }))
  const foreseesLoss = named.some((finding) => /stop-signal|graceful-off/.test(finding))
  return { real: (await outcome).includes('finished') ? 'finished' : 'lost', check: foreseesLoss ? 'lost' : 'finished' }
}

for (const [title, server] of Object.entries(REAL_SERVERS)) {
  const { command, debian, needsRedis, signals = ['SIGTERM', 'SIGINT', 'SIGQUIT'] } = server
  const programs = [command({}).split(' ')[0], ...(needsRedis ? ['redis-server'] : [])]
  const isInstalled = programs.every((program) => installed(program, `apt-get install ${debian}`))
  test
    .skipIf(!isInstalled)
    .concurrent(`the real ${title} loses work on just the signals that check says`, async (t) => {
      const stops = await Promise.all(signals.map((name) => stopDuringWork(t, server, name)))
      const according = (source) => signals.map((name, index) => `${name}: ${stops[index][source]}`)
      t.expect(according('check')).toEqual(according('real'))
    })
}
