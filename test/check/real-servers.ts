import { readdirSync } from 'node:fs'
import { connect } from 'node:net'
import { text } from 'node:stream/consumers'

const PHP_FPM = readdirSync('/usr/sbin').find((name) => name.startsWith('php-fpm')) ?? 'php-fpm'

const python = (upstream) => `import http.client
def call():
    upstream = http.client.HTTPConnection('127.0.0.1', ${upstream})
    upstream.request('GET', '/')
    return upstream.getresponse().read()
`
const wsgi = (upstream) => `${python(upstream)}def app(environ, respond):
    body = call()
    respond('200 OK', [])
    return [body]
`
const ruby = (upstream) => `require 'net/http'\nCALL = -> { Net::HTTP.get('127.0.0.1', '/', ${upstream}) }\n`

const overHttp = (port) => fetch(`http://127.0.0.1:${port}`).then((response) => response.text())

/** The records begin a request, give its parameters, and end its parameters and its body. */
function overFastCgi(port, folder) {
  const record = (type, body) => Buffer.from([1, type, 0, 1, body.length >> 8, body.length & 255, 0, 0, ...body])
  const pair = (name, value) => [
    name.length,
    128,
    0,
    value.length >> 8,
    value.length & 255,
    ...Buffer.from(name + value),
  ]
  const params = [...pair('REQUEST_METHOD', 'GET'), ...pair('SCRIPT_FILENAME', `${folder}/app.php`)]
  const socket = connect(port, '127.0.0.1')
  socket.write(Buffer.concat([record(1, [0, 1, 0, 0, 0, 0, 0, 0]), record(4, params), record(4, []), record(5, [])]))
  return text(socket)
}

const uwsgi = (options) => ({
  debian: 'uwsgi-core uwsgi-plugin-python3',
  command: () => 'uwsgi --ini app.ini',
  ask: overHttp,
  stopping: /Gracefully killing worker/,
  files: ({ port, upstream }) => ({
    'app.py': wsgi(upstream),
    // Node's pipe to stdin is a socket with no name, which uWSGI would listen on under a name made of stray bytes.
    'app.ini': `[uwsgi]\nskip-zero = true\nplugin = python3\nmaster = true\nhttp-socket = 127.0.0.1:${port}\nmodule = app:app\n${options}`,
  }),
})

const puma = (workers) => ({
  debian: 'puma',
  command: ({ port }) => `puma --bind tcp://127.0.0.1:${port} --workers ${workers}`,
  ask: overHttp,
  stopping: /^stopping$/,
  files: ({ upstream }) => ({
    // Puma logs nothing until its work has ended, but closes its pool as a graceful stop begins to wait.
    'config.ru': `${ruby(upstream)}
Puma::ThreadPool.prepend(Module.new { def shutdown(*) = (warn 'stopping'; super) })
run ->(_) { [200, {}, [CALL.()]] }`,
  }),
})

const phpFpm = (options) => ({
  debian: 'php-fpm',
  command: () => `${PHP_FPM} --nodaemonize --force-stderr --allow-to-run-as-root -n --prefix . --fpm-config fpm.conf`,
  ask: overFastCgi,
  stopping: options ? /Finishing \.\.\./ : undefined,
  files: ({ port, upstream }) => ({
    'app.php': `<?php echo file_get_contents('http://127.0.0.1:${upstream}/');`,
    'fpm.conf': `[global]\nerror_log = fpm.log\n${options}\n[app]\nlisten = 127.0.0.1:${port}\npm = static\npm.max_children = 1\n`,
  }),
})

/**
 * Each server's work waits for a response from `upstream`. A server with `ask` passes that response on to its client.
 * Any other starts one job by itself, which ends with a second request. `stopping` shows that a graceful stop has begun.
 */
export const REAL_SERVERS = {
  Celery: {
    debian: 'celery',
    command: () => 'celery --app app worker --concurrency 1 --without-mingle --without-gossip --without-heartbeat',
    stopping: /Warm shutdown/,
    files: ({ upstream }) => ({
      'app.py': `${python(upstream)}from celery import Celery, signals
app = Celery(broker='memory://')
app.conf.broker_transport_options = {'polling_interval': 0.05}
@app.task
def work():
    call()
    call()
@signals.worker_ready.connect
def start(**_):
    work.delay()
`,
    }),
  },
  Sidekiq: {
    debian: 'ruby-sidekiq redis-server',
    command: () => 'sidekiq --require ./app.rb --concurrency 1',
    needsRedis: true,
    stopping: /Pausing to allow/,
    files: ({ upstream, redis }) => ({
      'app.rb': `${ruby(upstream)}
class Work
  include Sidekiq::Worker
  def perform = 2.times { CALL.() }
end
Sidekiq.configure_server do |config|
  config.redis = { url: '${redis}' }
  config.on(:startup) { Work.perform_async }
end`,
    }),
  },
  supervisord: {
    debian: 'supervisor',
    command: () => 'supervisord --nodaemon -c app.conf',
    signals: ['SIGTERM', 'SIGINT', 'SIGQUIT', 'SIGUSR1'],
    stopping: /waiting for app to die/,
    files: ({ upstream }) => ({
      'app.py': `${python(upstream)}import signal\nsignal.signal(signal.SIGTERM, signal.SIG_IGN)\ncall()\ncall()\n`,
      'app.conf':
        '[supervisord]\nchildlogdir = .\n[program:app]\ncommand = python3 app.py\nautorestart = false\nstartsecs = 0\n',
    }),
  },
  gunicorn: {
    debian: 'gunicorn',
    command: ({ port }) => `gunicorn --bind 127.0.0.1:${port} app:app`,
    ask: overHttp,
    stopping: /Handling signal: term/,
    files: ({ upstream }) => ({ 'app.py': wsgi(upstream) }),
  },
  uvicorn: {
    debian: 'uvicorn',
    command: ({ port }) => `uvicorn --host 127.0.0.1 --port ${port} --interface wsgi app:app`,
    ask: overHttp,
    stopping: /Waiting for connections to close/,
    files: ({ upstream }) => ({ 'app.py': wsgi(upstream) }),
  },
  uWSGI: uwsgi(''),
  'uWSGI with die-on-term': uwsgi('die-on-term = true'),
  'uWSGI with its hook': uwsgi('hook-master-start = unix_signal:15 gracefully_kill_them_all\nworker-reload-mercy = 20'),
  Puma: puma(0),
  'Puma with workers': puma(1),
  'php-fpm': phpFpm(''),
  'php-fpm with a timeout': phpFpm('process_control_timeout = 20s'),
  nginx: {
    debian: 'nginx-light',
    command: () => 'nginx -p . -c nginx.conf -e stderr',
    ask: overHttp,
    stopping: /gracefully shutting down/,
    files: ({ port, upstream }) => ({
      'nginx.conf': `daemon off; pid nginx.pid; error_log stderr notice; events {}
http {
  access_log off;
  ${['client_body', 'proxy', 'fastcgi', 'uwsgi', 'scgi'].map((name) => `${name}_temp_path ${name};`).join(' ')}
  server { listen 127.0.0.1:${port}; location / { proxy_pass http://127.0.0.1:${upstream}; } }
}`,
    }),
  },
}
