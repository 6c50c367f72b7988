import type { ServerResponse } from 'node:http'
import type { Http2ServerResponse, ServerHttp2Stream } from 'node:http2'
import { wrapMethod } from '../common/wrap-method.js'
import type { ComponentContext } from '../lifecycle/component.js'
import { TransferProgress } from '../lifecycle/progress.js'
import type { Exchange, Reply } from './exchange.js'
import { isHeartbeat } from './traffic.js'

type Output = ServerResponse | Http2ServerResponse | ServerHttp2Stream

const EVENT_STREAM = /text\/event-stream/i
const ONLY_EVENT_STREAM = /^\s*text\/event-stream\s*$/i
const HAS_DATA = /^data: ?\S/m
const MAX_HEARTBEAT_LENGTH = 1024
/** A stream is ended this long before the abort deadline, so that its last bytes have been sent by then. */
const END_MARGIN_MS = 50
const OUTPUT_METHODS = [
  'write',
  'end',
  'writeHead',
  'setHeader',
  'setHeaders',
  'appendHeader',
  'removeHeader',
  'flushHeaders',
  'respond',
]
const VALID_ORIGIN = /^[!-~]+$/

/**
 * Returns a reply that makes an EventSource reconnect. Any status but 200 would stop the EventSource for good, and so
 * could a failed CORS check. The reply holds no data, so any origin may read it.
 */
function emptyStream({ headers: { origin = '' } }: Exchange): Reply {
  const cors = VALID_ORIGIN.test(origin) && {
    'access-control-allow-origin': origin,
    'access-control-allow-credentials': 'true',
  }
  const headers = { 'content-type': 'text/event-stream', 'cache-control': 'no-store', ...cors }
  return { status: 200, headers, body: 'retry: 1000\n\n' }
}

/** The mark is stored on the response, because the preload and the package each have a copy of this module. */
const LENGTH_MARK = Symbol.for('lameduck.streamLength')

/**
 * Marks the event stream of a GET as one that ends by itself, such as an export's progress. A stop waits for the
 * stream, and reports it as lost if it has to be cut.
 */
export function finiteStream(response: Output): void {
  Reflect.set(response, LENGTH_MARK, 'finite')
}

/**
 * Marks a response as one that never ends by itself and whose client will reconnect, such as a subscription over POST.
 * A stop ends the response cleanly after the drain, even if it is still sending.
 */
export function endlessStream(response: Output): void {
  Reflect.set(response, LENGTH_MARK, 'endless')
}

function markedLength({ outputs }: Exchange): 'finite' | 'endless' | undefined {
  return outputs.map((output) => Reflect.get(output, LENGTH_MARK)).find(Boolean)
}

/** Whether the stop may end this response with no loss. */
export function mayBeEnded(exchange: Exchange): boolean {
  const length = markedLength(exchange)
  if (length) return length === 'endless'
  if (exchange.method !== 'GET') return false
  // An EventSource asks for an event stream and nothing else.
  return exchange.headersSent
    ? EVENT_STREAM.test(exchange.contentType ?? '')
    : ONLY_EVENT_STREAM.test(exchange.headers.accept ?? '')
}

/** Ends the event streams that would not end by themselves: idle ones after the drain, and the rest at the deadline. */
export class EventStreams {
  ended = 0
  readonly #context: ComponentContext
  readonly #progress: TransferProgress<Exchange>
  /** Limits the wait for a client to read the end of a stream that the stop has ended. */
  readonly #endDelivery: TransferProgress<Exchange>
  /** The number of events with content that each stream has sent since the signal. */
  readonly #watched = new WeakMap<Exchange, { events: number }>()
  readonly #ended = new WeakSet<Exchange>()

  constructor(context: ComponentContext) {
    this.#context = context
    this.#progress = new TransferProgress(context)
    this.#endDelivery = new TransferProgress(context)
  }

  /**
   * Ends the streams that are due. It is called repeatedly from the signal on, since a response shows its type only
   * when its headers are sent.
   */
  sweep(exchanges: Iterable<Exchange>, phase: 'announce' | 'drain' | 'finish'): void {
    const isNearDeadline = this.#context.timeLeft() <= END_MARGIN_MS
    for (const exchange of exchanges) {
      if (exchange.ended || this.#ended.has(exchange) || !mayBeEnded(exchange)) continue
      const isSending = this.#progress.isBusy(exchange, this.#watch(exchange, phase !== 'announce').events)
      // A client that did not ask for an event stream by name may not reconnect.
      const isIdle = !isSending && EVENT_STREAM.test(exchange.headers.accept ?? '')
      if (isNearDeadline || (phase === 'finish' && (isIdle || markedLength(exchange) === 'endless')))
        this.#end(exchange)
    }
  }

  /** Whether the stop still waits for this exchange. A client that does not read the end of its stream loses no work. */
  isAwaited(exchange: Exchange): boolean {
    if (this.#ended.has(exchange)) return this.#context.timeLeft() > 0 && this.#endDelivery.isBusy(exchange, 0)
    return this.#context.timeLeft() > 0 || !mayBeEnded(exchange)
  }

  #watch(exchange: Exchange, isNew: boolean): { events: number } {
    const known = this.#watched.get(exchange)
    if (known) return known
    const stream = { events: 0 }
    this.#watched.set(exchange, stream)
    if (isNew) this.#progress.declare(exchange, 'moving', 0)
    let unfinished = ''
    const [output] = exchange.outputs
    wrapMethod(output as object, 'write', (write, args) => {
      const [chunk] = args
      const text = typeof chunk === 'string' ? chunk : Buffer.from(chunk as Uint8Array).toString('latin1')
      const events = (unfinished + text).split(/\r?\n\r?\n/)
      unfinished = events.pop() ?? ''
      // A compressed stream cannot be parsed, so binary data counts as content.
      if (unfinished.length > MAX_HEARTBEAT_LENGTH || text.includes('\0') || events.some(hasContent)) stream.events++
      if (unfinished.length > MAX_HEARTBEAT_LENGTH) unfinished = 'data: more'
      return write(...args)
    })
    return stream
  }

  #end(exchange: Exchange): void {
    // Nothing is appended to a stream that has begun, because extra bytes could complete a half-written event.
    if (exchange.headersSent) exchange.end()
    else exchange.reply(emptyStream(exchange))
    for (const output of exchange.outputs) ignoreLaterWrites(output)
    this.#ended.add(exchange)
    this.ended++
  }
}

function hasContent(event: string): boolean {
  return (
    HAS_DATA.test(event) && ![...event.matchAll(/^(?:event|data):(.*)/gm)].some(([, value = '']) => isHeartbeat(value))
  )
}

/**
 * Discards all further output. The handler does not know that its response has ended, and a write after the end would
 * crash the process.
 */
export function ignoreLaterWrites(output: object): void {
  for (const method of OUTPUT_METHODS) {
    wrapMethod(output, method, (_original, args) => {
      const callback = args.at(-1)
      if (typeof callback === 'function') setImmediate(() => callback())
      return method === 'write' ? false : output
    })
  }
}
