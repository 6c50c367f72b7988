import type { Program } from './program.js'

const NO_LIMIT_MS = Number.POSITIVE_INFINITY

export interface Server extends Program {
  /** Matches the name of the server's executable. */
  readonly command: RegExp
  /** The executable runs the server only if one of its arguments matches. */
  readonly argument?: RegExp
  /** The executable also runs other programs, so the base image or the name of a variable must match. */
  readonly evidence?: { readonly image: RegExp; readonly variable: RegExp }
  readonly runtime?: 'python'
  /** These signals let work in flight finish. The first is the one to recommend. */
  readonly signals: readonly NodeJS.Signals[]
  readonly defaultTimeoutMs: number
}

const TABLE = {
  gunicorn: {
    name: 'gunicorn',
    command: /^gunicorn3?$/,
    runtime: 'python',
    signals: ['SIGTERM'],
    defaultTimeoutMs: 30_000,
    timeout: { flags: ['--graceful-timeout'], key: 'graceful_timeout' },
  },
  uvicorn: {
    name: 'uvicorn',
    // `fastapi run` is a thin front for uvicorn.
    command: /^(uvicorn|fastapi)$/,
    runtime: 'python',
    signals: ['SIGTERM', 'SIGINT'],
    defaultTimeoutMs: NO_LIMIT_MS,
    timeout: { flags: ['--timeout-graceful-shutdown'], variables: ['UVICORN_TIMEOUT_GRACEFUL_SHUTDOWN'] },
  },
  uwsgi: {
    name: 'uWSGI',
    command: /^uwsgi$/,
    // No signal stops it gracefully until a hook says so.
    signals: [],
    defaultTimeoutMs: 60_000,
    timeout: { flags: ['--worker-reload-mercy'], variables: ['UWSGI_WORKER_RELOAD_MERCY'], key: 'worker-reload-mercy' },
    turnOnGraceful:
      'Start uWSGI with --master --hook-master-start "unix_signal:15 gracefully_kill_them_all", and a --worker-reload-mercy that fits the grace period.',
  },
  celery: {
    name: 'Celery',
    command: /^celery$/,
    argument: /^worker$/,
    runtime: 'python',
    signals: ['SIGTERM', 'SIGINT'],
    defaultTimeoutMs: NO_LIMIT_MS,
    turnOnGraceful: 'Remove REMAP_SIGTERM, which makes SIGTERM a cold shutdown.',
  },
  puma: {
    name: 'Puma',
    command: /^puma$/,
    signals: ['SIGTERM', 'SIGINT'],
    defaultTimeoutMs: 30_000,
    timeout: { key: 'worker_shutdown_timeout' },
  },
  sidekiq: {
    name: 'Sidekiq',
    command: /^sidekiq$/,
    signals: ['SIGTERM', 'SIGINT'],
    defaultTimeoutMs: 25_000,
    timeout: { flags: ['--timeout', '-t'], key: 'timeout' },
  },
  nginx: {
    name: 'nginx',
    command: /^nginx(-debug)?$/,
    signals: ['SIGQUIT'],
    defaultTimeoutMs: NO_LIMIT_MS,
    timeout: { key: 'worker_shutdown_timeout' },
  },
  phpFpm: {
    name: 'php-fpm',
    command: /^php[\d.]*-fpm[\d.]*$/,
    signals: ['SIGQUIT'],
    defaultTimeoutMs: 0,
    timeout: { key: 'process_control_timeout' },
    turnOnGraceful:
      'Set process_control_timeout, under [global] in php-fpm.conf, to a time that fits the grace period.',
  },
  pm2: {
    name: 'PM2',
    command: /^pm2-(runtime|docker)$/,
    signals: ['SIGTERM', 'SIGINT'],
    defaultTimeoutMs: 1600,
    timeout: { variables: ['PM2_KILL_TIMEOUT'], key: 'kill_timeout', unit: 'milliseconds' },
    keepAliveSetting: 'server.keepAliveTimeout',
    takesPreload: true,
  },
  supervisord: {
    name: 'supervisord',
    command: /^supervisord$/,
    signals: ['SIGTERM', 'SIGINT', 'SIGQUIT'],
    defaultTimeoutMs: 10_000,
    timeout: { key: 'stopwaitsecs' },
  },
  aspNet: {
    name: 'ASP.NET',
    command: /^dotnet$/,
    argument: /\.dll$/,
    evidence: { image: /dotnet\/(core\/)?aspnet/, variable: /^ASPNETCORE_/ },
    signals: ['SIGTERM', 'SIGINT', 'SIGQUIT'],
    defaultTimeoutMs: 30_000,
    timeout: { variables: ['DOTNET_SHUTDOWNTIMEOUTSECONDS', 'ASPNETCORE_SHUTDOWNTIMEOUTSECONDS'] },
  },
} satisfies Record<string, Server>

export type ServerKind = keyof typeof TABLE

/** These programs stop by rules of their own, whatever app they serve. */
export const SERVERS: Readonly<Record<ServerKind, Server>> = TABLE

export function serverNamed(executable: string): ServerKind | undefined {
  return (Object.keys(SERVERS) as ServerKind[]).find((kind) => SERVERS[kind].command.test(executable))
}
