import type { EventEmitter } from 'node:events'
import type { IncomingHttpHeaders, OutgoingHttpHeaders } from 'node:http'
import { isIdleWatch } from './traffic.js'

/** A whole response that lameduck sends in the app's place. */
export interface Reply {
  status: number
  headers: OutgoingHttpHeaders
  body: string
}

/** One request and its response, on either protocol. */
export interface Exchange {
  readonly method: string
  readonly url: string
  readonly headers: IncomingHttpHeaders
  /** The objects through which the handler writes its response. */
  readonly outputs: readonly EventEmitter[]
  readonly headersSent: boolean
  /** The status is meaningful only once the headers are sent. */
  readonly status: number
  readonly contentType: string | undefined
  readonly ended: boolean
  /** Whether the request is a probe. Probes keep arriving until the exit, so the stop does not wait for them. */
  isProbe: boolean
  /** Answers in the app's place. */
  reply(reply: Reply): void
  /** Ends a response that the app has begun. */
  end(): void
}

const MAX_LABEL_LENGTH = 120

/** Whether the stop must wait for this exchange. */
export function isWork({ isProbe, method, url }: Exchange): boolean {
  return !isProbe && !isIdleWatch(method, url)
}

export function pathOf(url: string): string {
  const query = url.indexOf('?')
  return query === -1 ? url : url.slice(0, query)
}

/** Whether `url` is `path`, with or without a query. It runs for every request, so it allocates nothing. */
export function hasPath(url: string, path: string): boolean {
  return url.length === path.length ? url === path : url[path.length] === '?' && url.startsWith(path)
}

/** Names a request in logs and reports. The label leaves out the query, which may hold secrets. */
export function labelOf({ method, url }: Pick<Exchange, 'method' | 'url'>): string {
  return `${method} ${pathOf(url).slice(0, MAX_LABEL_LENGTH)}`
}

export function jsonReply(status: number, body: object, headers?: OutgoingHttpHeaders): Reply {
  const fixed = { 'content-type': 'application/json', 'cache-control': 'no-store' }
  return { status, headers: { ...fixed, ...headers }, body: JSON.stringify(body) }
}
