// Parses the values of the drill's flags. Each error names the flag, and says what a valid value looks like.

import { validateHeaderName, validateHeaderValue } from 'node:http'
import { MAX_TIMER_MS, parseDuration } from '../common/duration.js'
import { isHealthProbe } from '../drill/load/grpc-health.js'
import type { DrillPlan, RequestLine } from '../drill/plan.js'
import { MAX_PORT_OFFSET, type ProbePort } from '../drill/replicas/ports.js'
import { withoutQueryOrUser } from '../drill/secrets.js'
import { signalName } from '../programs/signal-name.js'
import { usageError } from './usage.js'

/** The HTTP client sets these headers itself, and would refuse a request that has one. */
const CONNECTION_HEADERS =
  /^(connection|keep-alive|upgrade|transfer-encoding|content-length|expect|te|proxy-connection)$/i

export function stopSignalOf(value: string): NodeJS.Signals {
  const signal = signalName(value)
  if (!signal) throw usageError(`--signal is "${value}". Give the name or number of a signal, as in: SIGQUIT`)
  if (signal === 'SIGKILL' || signal === 'SIGSTOP') {
    throw usageError(`No service can handle ${signal}. Give another --signal, or rehearse crashes with --kill.`)
  }
  return signal
}

export function probePortFrom(value: string, inContainer: boolean): ProbePort {
  if (/^[a-z_]\w*$/i.test(value) && value !== 'PORT') return { kind: 'variable', name: value }
  const number = Number(value)
  if (/^\+[1-9]$/.test(value) && number <= MAX_PORT_OFFSET) return { kind: 'offset', offset: number }
  if (inContainer && /^\d+$/.test(value) && number >= 1 && number <= 65_535) return { kind: 'fixed', port: number }
  const fixed = inContainer ? 'a port, ' : ''
  const why = inContainer ? '' : ' Replicas run side by side, so only with --image can they have a fixed port.'
  throw usageError(
    `--probe-port is "${value}". Give ${fixed}the variable that the service reads it from, as in LAMEDUCK_PROBE_PORT, ` +
      `or its distance from PORT, from +1 to +${MAX_PORT_OFFSET}.${why}`,
  )
}

export function durationOf(value: string, flag: string): number {
  const ms = value === '0' ? 0 : parseDuration(value, `--${flag}`)
  if (ms === 0 && flag.endsWith('timeout')) throw usageError(`--${flag} is ${value}. Give a time above 0, as in: 10s`)
  if (ms > MAX_TIMER_MS) throw usageError(`--${flag} is ${value}. Give at most 24d.`)
  return ms
}

export function countOf(value: string, flag: string, min: number, max: number): number {
  if (/^\d+$/.test(value) && Number(value) >= min && Number(value) <= max) return Number(value)
  throw usageError(`--${flag} is "${value}". Give a whole number from ${min} to ${max}.`)
}

export function oneOf<Choice extends string>(value: string, flag: string, choices: readonly Choice[]): Choice {
  const choice = choices.find((each) => each === value)
  if (!choice) throw usageError(`--${flag} is "${value}". Give one of: ${choices.join(', ')}.`)
  return choice
}

export function pathOf(value: string, flag: string): string {
  if (!/^\/\S*$/.test(value))
    throw usageError(
      `${flag} has the path "${withoutQueryOrUser(value)}". Give one that starts with / and has no spaces.`,
    )
  return value.replace(/[^\x21-\x7e]+/g, encodeURIComponent)
}

export function probeOf(value: string, flag: string): string {
  return isHealthProbe(value) ? value : pathOf(value, flag)
}

export function requestOf(value: string): RequestLine {
  const [, method = 'GET', path = ''] = /^\s*(?:([a-z]+)\s+)?(.*?)\s*$/is.exec(value) ?? []
  if (/^connect$/i.test(method)) throw usageError('--request cannot be a CONNECT. Give a request that gets a response.')
  return { method: method.toUpperCase(), path: pathOf(path, '--request') }
}

/** Three digits are a status, and anything else is a text. */
export function expectationOf(values: string[]): DrillPlan['expect'] {
  const isStatus = (value: string) => /^\d{3}$/.test(value)
  if (values.includes('')) throw usageError('--expect is empty. Give a status, or a text that the body must hold.')
  return {
    statuses: values.filter(isStatus).map((value) => countOf(value, 'expect', 200, 499)),
    texts: values.filter((value) => !isStatus(value)),
  }
}

/** The error never quotes the flag, which may hold a credential. */
export function headerOf(header: string, index: number): [string, string] {
  const [, name = '', template = ''] = /^([^:]*):(.*)$/s.exec(header) ?? []
  const value = template.replace(/\{env:(\w+)\}/g, (_, variable: string) => {
    const found = process.env[variable]?.trim()
    if (!found)
      throw usageError(`--header number ${index + 1} reads the variable ${variable}, which is empty or not set.`)
    return found
  })
  try {
    validateHeaderName(name.trim())
    validateHeaderValue(name, value.trim())
  } catch {
    throw usageError(`--header number ${index + 1} is not valid. Write it on one line, as 'Name: value'.`)
  }
  if (CONNECTION_HEADERS.test(name.trim())) throw usageError(`--header cannot set ${name}: the drill's client does.`)
  return [name.trim(), value.trim()]
}

export function urlOf(value: string): URL {
  const url = URL.canParse(value) ? new URL(value) : undefined
  if (!url || !/^https?:$/.test(url.protocol)) throw usageError('--url must start with http:// or https://.')
  if (url.username || url.password)
    throw usageError("--url holds credentials. Send them as --header 'Authorization: …'.")
  return url
}
