import { invalidOption, refuseUnknownOptions } from '../lifecycle/errors.js'
import type { Readiness } from '../lifecycle/readiness.js'
import { jsonReply, type Reply } from './exchange.js'

export interface ProbeOptions {
  /** Default: `/health/live`. */
  live?: string
  /** Default: `/health/ready`. */
  ready?: string
  /** Moves the probes to a listener of their own. */
  port?: number
  /** That listener's address. Default: all addresses, as a kubelet needs. */
  host?: string
  /** `'app'` keeps the service's own routes at these paths. Its readiness is then overruled only while not ready. */
  answeredBy?: 'lameduck' | 'app'
}

export type Probes = ProbeOptions & Required<Pick<ProbeOptions, 'live' | 'ready' | 'answeredBy'>>

export const LIVE_REPLY = jsonReply(200, { status: 'live' })

export function readinessReply(readiness: Readiness): Reply {
  return jsonReply(readiness.status === 'ready' ? 200 : 503, readiness)
}

export function resolveProbes(options: ProbeOptions): Probes {
  if (typeof options !== 'object') {
    throw invalidOption(
      `probes is ${JSON.stringify(options)}. Give an object or false, or leave it out for the defaults.`,
    )
  }
  refuseUnknownOptions('probes', options, ['live', 'ready', 'port', 'host', 'answeredBy'])
  const { live = '/health/live', ready = '/health/ready', answeredBy = 'lameduck', port, host } = options
  for (const [name, path] of Object.entries({ live, ready })) {
    if (!/^\/[^?\s]*$/.test(path)) throw invalidOption(`probes.${name} is "${path}". Give a path, such as /${name}z.`)
  }
  if (live === ready) {
    throw invalidOption(
      `probes.live and probes.ready are both ${live}. Give two paths: only readiness may fail in a stop.`,
    )
  }
  if (answeredBy !== 'lameduck' && answeredBy !== 'app') {
    throw invalidOption(`probes.answeredBy is "${answeredBy}". Give 'lameduck' or 'app'.`)
  }
  if (port === undefined && host !== undefined)
    throw invalidOption('probes.host needs probes.port. Give both or neither.')
  if (port !== undefined && !(Number.isInteger(port) && port > 0 && port < 65_536)) {
    throw invalidOption(`probes.port is ${JSON.stringify(port)}. Give a number from 1 to 65535.`)
  }
  if (port !== undefined && answeredBy === 'app') {
    throw invalidOption("probes.port cannot go with answeredBy: 'app', since the app does not listen there. Drop one.")
  }
  return { ...options, live, ready, answeredBy }
}
