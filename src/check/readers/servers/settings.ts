import type { Server, ServerKind } from '../../../programs/servers.js'
import { signalName } from '../../../programs/signal-name.js'
import { byDefault, type Fact, stated, unknown } from '../../fact.js'
import { programOf } from '../../link/programs.js'
import type { ServerConfig, ServerLaunch, ServerSetting } from './launch.js'

/** The settings with which a deployment overrides a server's defaults. */
export interface ServerSettings {
  readonly timeout?: ServerSetting | undefined
  readonly defaultTimeoutMs?: number
  readonly graceful?: Fact<boolean> | undefined
  readonly signals?: Fact<readonly string[]>
}

type SettingsReader = (launch: ServerLaunch, server: Server) => ServerSettings

const PROGRAM = /^\[program:/m
const UWSGI_HOOK = /unix_signal:(\d+) gracefully_kill_them_all/g
const UWSGI_FILE = /\.(ini|ya?ml|xml|json)(:\w+)?$/
/** These uWSGI options load further options from another file. */
const UWSGI_INCLUDES = /^\s*(--)?(emperor|include|inherit|ini-paste(-logged)?)\b|^\s*(ini|yaml|xml|json)\s*[=:]/m

/** Each reader looks where its server does, and in the same order. */
export const SETTINGS_READERS: Readonly<Record<ServerKind, SettingsReader>> = {
  gunicorn(launch, { timeout }) {
    const flag = (names?: readonly string[]) => launch.flag(names) ?? launch.flagIn('GUNICORN_CMD_ARGS', names)
    const config = () => launch.config(gunicornPath(flag(['-c', '--config'])?.text), 'gunicorn.conf.py')
    return { timeout: flag(timeout?.flags) ?? launch.entry(config(), timeout?.key) }
  },

  uvicorn(launch, { timeout }) {
    // Only uvicorn's own command line reads the flag and the variable. `fastapi run` calls uvicorn as a library.
    if (programOf(launch.command.words) === 'fastapi') return {}
    return { timeout: launch.flag(timeout?.flags) ?? launch.variable(timeout?.variables) }
  },

  uwsgi(launch, server) {
    const { words, at } = launch.command
    const file = words.find((word) => UWSGI_FILE.test(word))?.replace(/^--\w+=|:\w+$/g, '')
    const named = launch.flag(['--ini', '--yaml'])?.text ?? launch.variable(['UWSGI_INI', 'UWSGI_YAML'])?.text
    const path = file && !file.includes('$') ? stated(file, at) : named
    const config = path && launch.config(path)
    const { flags, variables, key } = server.timeout ?? {}
    const timeout = launch.flag(flags) ?? launch.entry(config, key) ?? launch.variable(variables)
    const hook = launch.variable(['UWSGI_HOOK_MASTER_START'])?.text
    const inFile = typeof config === 'object' ? config.text.replace(/^[ \t]*[#;].*/gm, '') : ''
    const options = [...words, hook?.value, inFile].join('\n')
    const signals = [...options.matchAll(UWSGI_HOOK)].flatMap(([, number]) => signalName(number) ?? [])
    if (signals.length > 0) return { timeout, signals: stated(signals, at) }
    if (config === 'unread' || hook?.how === 'unknown' || UWSGI_INCLUDES.test(options))
      return { timeout, graceful: unknown('not all of its options could be read', at) }
    const dies = /die-on-term/.test(options) || launch.container.env.has('UWSGI_DIE_ON_TERM')
    const why = dies ? "uWSGI's die-on-term kills its workers at once" : 'uWSGI takes SIGTERM as an order to reload'
    return { graceful: byDefault(false, why) }
  },

  celery(launch) {
    const remap = launch.container.env.get('REMAP_SIGTERM')
    if (remap?.how !== 'stated' || remap.value !== 'SIGQUIT') return {}
    // From Celery 5.5, a cold shutdown first waits for this long. Django spells the setting in capitals.
    const key = 'worker_soft_shutdown_timeout'
    const [config] = launch.search(/\.py$/, new RegExp(key, 'i'))
    const timeout = typeof config === 'object' && (launch.entry(config, key) ?? setElsewhere(config, key))
    return timeout && timeout.text.value !== '0' ? { timeout } : { graceful: stated(false, remap.at) }
  },

  puma(launch, { timeout }) {
    const named = launch.flag(['-C', '--config'])?.text
    const config = withoutAssignments(launch.config(named, 'config/puma/production.rb', 'config/puma.rb'))
    const workers =
      launch.flag(['-w', '--workers']) ?? launch.entry(config, 'workers') ?? launch.variable(['WEB_CONCURRENCY'])
    // Without workers, Puma has no master to enforce worker_shutdown_timeout.
    if (!workers || workers.text.value === '0')
      return { timeout: launch.entry(config, 'force_shutdown_after'), defaultTimeoutMs: Number.POSITIVE_INFINITY }
    if (workers.text.how === 'unknown') launch.isCertain = false
    return { timeout: launch.entry(config, timeout?.key) }
  },

  sidekiq(launch, { timeout }) {
    const config = () => launch.config(launch.flag(['-C', '--config'])?.text, 'config/sidekiq.yml')
    return { timeout: launch.flag(timeout?.flags) ?? launch.entry(config(), timeout?.key) }
  },

  nginx(launch, { timeout }) {
    const directives = { text: launch.flag(['-g'])?.text.value ?? '', at: launch.command.at }
    const config = launch.config(launch.flag(['-c'])?.text, '/etc/nginx/nginx.conf')
    const written = launch.entry(directives, timeout?.key) ?? launch.entry(config, timeout?.key)
    // To nginx, 0 means no limit.
    return { timeout: written?.text.value === '0' ? undefined : written }
  },

  phpFpm(launch, server) {
    const [config] = launch.search(/\.(conf|ini|sh)(\.\w+)?$|Dockerfile/, /process_control_timeout/)
    const timeout = launch.entry(config, server.timeout?.key)
    if (config && !timeout) return { timeout: setElsewhere(config, 'process_control_timeout') }
    if (!timeout) return { graceful: byDefault(false, "php-fpm's process_control_timeout is 0 by default") }
    const { text } = timeout
    return text.how === 'stated' && /^0\w?$/.test(text.value) ? { graceful: stated(false, text.at) } : { timeout }
  },

  pm2(launch, { timeout }) {
    const { words, at } = launch.command
    const file = words.find((word) => /\.(json|ya?ml|config\.[cm]?js)$/.test(word))
    const config = file ? launch.config(stated(file, at)) : undefined
    // pm2-runtime accepts the --kill-timeout of `pm2 start`, and ignores it.
    return { timeout: launch.entry(config, timeout?.key) ?? launch.variable(timeout?.variables) }
  },

  supervisord(launch, { timeout, defaultTimeoutMs }) {
    const usual = ['supervisord.conf', '/etc/supervisord.conf', '/etc/supervisor/supervisord.conf']
    const named = launch.flag(['-c', '--configuration'])?.text
    const main = launch.config(named, ...usual)
    // The main file from a distribution's package defines no program, and includes the files of a folder.
    const isPackaged = !named || usual.includes(named.value ?? '')
    const mayInclude = typeof main === 'object' ? /^\[include\]/m.test(main.text) : isPackaged
    const programsIn = (config: ServerConfig) =>
      typeof config === 'object' ? config.text.split(PROGRAM).length - 1 : 0
    const found = programsIn(main) > 0 ? [main] : mayInclude ? launch.search(/\.(conf|ini)$/, PROGRAM) : []
    const configs: ServerConfig[] = found.length > 0 ? found : ['unread']
    // Each program has its own timeout, and the stop can take at least as long as the longest.
    const seconds = ({ text }: ServerSetting) => Number(text.value ?? Number.MAX_VALUE)
    const entries = configs
      .flatMap((each) => launch.entries(each, timeout?.key))
      .sort((a, b) => seconds(b) - seconds(a))
    const programs = configs.reduce((sum, each) => sum + programsIn(each), 0)
    const [longest] = entries
    const defaultIsLonger = longest && entries.length < programs && seconds(longest) * 1000 < defaultTimeoutMs
    return { timeout: defaultIsLonger ? undefined : longest }
  },

  aspNet(launch, server) {
    // Whether a setting in appsettings.json applies depends on the code that binds it, and on the environment.
    const [inCode] = launch.search(/\.[cf]s$|(^|\/)appsettings[\w.-]*\.json$/, /[Ss]hutdownTimeout/)
    if (typeof inCode === 'object') return { timeout: setElsewhere(inCode, 'ShutdownTimeout') }
    const major = Number(/aspnet:(\d+)\./.exec(launch.container.built?.base ?? '')?.[1])
    const timeout = launch.variable(server.timeout?.variables)
    if (timeout && major < 6)
      return {
        timeout: { ...timeout, text: unknown(`before .NET 6, not every host reads ${timeout.name}`, timeout.text.at) },
      }
    return { timeout, ...(major < 7 && { defaultTimeoutMs: 5000 }) }
  },
}

/** gunicorn takes a path, `file:` and a path, or `python:` and a module. */
function gunicornPath(named: Fact<string> | undefined): Fact<string> | undefined {
  if (named?.how !== 'stated') return named
  const module = /^python:(.+)/.exec(named.value)?.[1]
  return stated(module ? `${module.replaceAll('.', '/')}.py` : named.value.replace(/^file:/, ''), named.at)
}

/** In Puma's file a setting is a call. `name = value` only sets one of Ruby's local variables. */
function withoutAssignments(config: ServerConfig): ServerConfig {
  return typeof config === 'object' ? { ...config, text: config.text.replace(/^[ \t]*\w+[ \t]*=[^=].*/gm, '') } : config
}

function setElsewhere(config: ServerConfig, name: string): ServerSetting {
  return { name, text: unknown(`code sets ${name}`, typeof config === 'object' ? config.at : undefined) }
}
