import { invalidOption, refuseUnknownOptions } from '../common/errors.js'
import { splitList } from '../common/text.js'
import type { Environment } from '../lifecycle/platforms.js'
import type { Readiness } from '../lifecycle/readiness.js'
import { jsonReply, type Reply } from './exchange.js'

export interface ProbeOptions {
  /** The liveness probe's path. Default: `LAMEDUCK_LIVE_PATH`, else `/health/live`. */
  live?: string
  /** The readiness probe's path. Default: `LAMEDUCK_READY_PATH`, else `/health/ready`. */
  ready?: string
  /** Serves the probes on this port instead of the app's. Default: `LAMEDUCK_PROBE_PORT`. */
  port?: number
  /** The address on which `port` is opened. Default: all addresses, as a kubelet needs. */
  host?: string
  /**
   * Who answers the probes. By default lameduck answers, but passes on a 5xx from the app's own readiness route. With
   * `'lameduck'` the app is never asked. With `'app'` the app's routes answer at both paths, except that lameduck fails
   * readiness while the service is not ready.
   */
  answeredBy?: 'lameduck' | 'app'
}

export type Probes = ProbeOptions & Required<Pick<ProbeOptions, 'live' | 'ready'>>

const PATH = /^\/[^?\s]*$/

export const LIVE_REPLY = jsonReply(200, { status: 'live' })

export function readinessReply(readiness: Readiness): Reply {
  return jsonReply(readiness.status === 'ready' ? 200 : 503, readiness)
}

export function resolveProbes(options: ProbeOptions, env: Environment): Probes {
  if (typeof options !== 'object') {
    throw invalidOption(
      `probes is ${JSON.stringify(options)}. Give an object or false, or leave it out for the defaults.`,
    )
  }
  refuseUnknownOptions('probes', options, ['live', 'ready', 'port', 'host', 'answeredBy'])
  const { answeredBy, host } = options
  const live = pathSetting('live', options, env)
  const ready = pathSetting('ready', options, env)
  const port = options.port ?? (answeredBy === 'app' ? undefined : portIn(env, 'LAMEDUCK_PROBE_PORT'))
  if (live === ready) {
    throw invalidOption(
      `The liveness and readiness paths are both ${live}. Give two paths: only readiness may fail in a stop.`,
    )
  }
  if (answeredBy !== undefined && answeredBy !== 'lameduck' && answeredBy !== 'app') {
    throw invalidOption(`probes.answeredBy is "${answeredBy}". Give 'lameduck' or 'app'.`)
  }
  if (port === undefined && host !== undefined) {
    throw invalidOption('probes.host needs probes.port. Give both or neither.')
  }
  if (port !== undefined && !isPort(port)) throw notAPort('probes.port', port)
  if (port !== undefined && answeredBy === 'app') {
    throw invalidOption("probes.port cannot go with answeredBy: 'app', since the app does not listen there. Drop one.")
  }
  return { live, ready, port, host, answeredBy }
}

/** Returns the port that a variable names. An empty variable counts as unset, since templates often render one. */
export function portIn(env: Environment, variable: string): number | undefined {
  if (!env[variable]) return undefined
  const port = Number(env[variable])
  if (isPort(port)) return port
  throw notAPort(variable, env[variable])
}

export function isPort(port: number): boolean {
  return Number.isInteger(port) && port > 0 && port < 65_536
}

function notAPort(source: string, value: unknown): Error {
  return invalidOption(`${source} is ${JSON.stringify(value)}. Give a number from 1 to 65535.`)
}

export function resolveHealthPaths(option: readonly string[] | undefined, env: Environment): readonly string[] {
  const paths = option ?? splitList(env.LAMEDUCK_HEALTH_PATHS ?? '')
  if (Array.isArray(paths) && paths.every((path) => PATH.test(path))) return paths
  const source = option === undefined ? 'LAMEDUCK_HEALTH_PATHS' : 'healthPaths'
  throw invalidOption(`${source} is ${JSON.stringify(option ?? env[source])}. List paths, such as /ping and /status.`)
}

function pathSetting(name: 'live' | 'ready', options: ProbeOptions, env: Environment): string {
  const variable = `LAMEDUCK_${name.toUpperCase()}_PATH`
  const path = options[name] ?? (env[variable] || `/health/${name}`)
  if (PATH.test(path)) return path
  const source = options[name] === undefined ? variable : `probes.${name}`
  throw invalidOption(`${source} is "${path}". Give a path, such as /${name}z.`)
}
