import { channel, subscribe, unsubscribe } from 'node:diagnostics_channel'
import { ClientRequest, type IncomingMessage } from 'node:http'
import type { Socket } from 'node:net'
import { wrapMethod } from '../common/wrap-method.js'
import { intercept } from './intercept.js'

/** A request that this process makes, through `fetch` or `node:http`. */
export interface ClientCall {
  readonly method: string
  readonly host: string
  /** The path includes the query. */
  readonly path: string
  /** The headers' names and values, joined by commas. The text is only fit for matching a pattern. */
  readonly headerText: string
}

/** Is told when a call's response begins, and when the call has ended or failed. */
export interface CallObserver {
  answered(status: number, contentType: string, socket: Socket | null | undefined): void
  ended(): void
}

interface UndiciMessage {
  request: { method: string; origin: unknown; path: string; headers: unknown }
  response?: { statusCode: number; headers: unknown[] }
  socket?: Socket
}

const REQUEST_CHANNEL = 'lameduck.client.request'
const PATCHED = Symbol.for(REQUEST_CHANNEL)

/**
 * Calls `began` for each outgoing call, in the async context of the code that makes the call. Returns a function that
 * ends the watch.
 */
export function watchClientCalls(began: (call: ClientCall) => CallObserver | undefined): () => void {
  const fetches = new WeakMap<object, { observer: CallObserver; socket?: Socket | undefined }>()
  const end = ({ request }: UndiciMessage) => fetches.get(request)?.observer.ended()
  const listeners = Object.entries({
    'undici:request:create'({ request }: UndiciMessage) {
      const { method, origin, path, headers } = request
      const observer = began({
        method,
        host: String(origin).replace(/^\w+:\/\//, ''),
        path,
        headerText: String(headers),
      })
      if (observer) fetches.set(request, { observer })
    },
    'undici:client:sendHeaders': ({ request, socket }: UndiciMessage) =>
      Object.assign(fetches.get(request) ?? {}, { socket }),
    'undici:request:headers'({ request, response }: UndiciMessage) {
      const call = fetches.get(request)
      const contentType = /content-type,([^,]*)/i.exec(String(response?.headers))?.[1] ?? ''
      call?.observer.answered(response?.statusCode ?? 0, contentType, call.socket)
    },
    'undici:request:trailers': end,
    'undici:request:error': end,
    [REQUEST_CHANNEL]: (request: ClientRequest) => watchRequest(request, began),
  }) as [string, (message: unknown) => void][]
  publishClientRequests()
  for (const [name, listener] of listeners) subscribe(name, listener)
  return () => {
    for (const [name, listener] of listeners) unsubscribe(name, listener)
  }
}

/**
 * Publishes each `node:http` request as soon as it is made. Node 20's own diagnostics channel publishes a request only
 * once its body has been written, which would hide every upload in progress.
 * See https://github.com/nodejs/node/issues/55352
 */
function publishClientRequests(): void {
  const { prototype } = ClientRequest
  if (PATCHED in prototype) return
  const created = channel(REQUEST_CHANNEL)
  Object.defineProperty(prototype, PATCHED, { value: true })
  wrapMethod(prototype, 'onSocket', (onSocket, args, request) => {
    created.publish(request)
    return onSocket(...args)
  })
}

function watchRequest(request: ClientRequest, began: (call: ClientCall) => CallObserver | undefined): void {
  const { method, host, path } = request
  const observer = began({ method, host, path, headerText: String(Object.entries(request.getHeaders())) })
  if (!observer) return
  // A listener for `response` would stop Node from discarding a body that nobody reads, so `emit` is intercepted.
  intercept(request, (emit) => (event, ...args) => {
    if (event === 'response') {
      const { statusCode = 0, headers } = args[0] as IncomingMessage
      observer.answered(statusCode, headers['content-type'] ?? '', request.socket)
    }
    if (event === 'close' || event === 'upgrade' || event === 'connect') observer.ended()
    return emit(event, ...args)
  })
}
