import { AsyncLocalStorage } from 'node:async_hooks'
import type { EventEmitter } from 'node:events'
import type { Socket } from 'node:net'
import type { ComponentContext } from '../lifecycle/component.js'
import { TransferProgress } from '../lifecycle/progress.js'
import { type CallObserver, type ClientCall, watchClientCalls } from './client-calls.js'

/**
 * During the stop, a call counts as work for this long after its end, so that the code that awaited it can begin the
 * next call.
 */
const FOLLOW_UP_MS = 20
/**
 * The long polls of SQS, Kubernetes, etcd and Consul can be recognised by a header or a query. So can the probes that
 * lameduck relays to the app.
 */
const POLL_HEADER = /x-amz-target,\w+\.ReceiveMessage|user-agent,lameduck(,|$)/i
const POLL_QUERY = /[?&](watch=(true|1)|wait=(true|\d+[sm]))(&|$)/

/** The request whose handler makes a call. */
interface OriginRequest {
  readonly arrivedAt: number
  /** The URLs that the handler has fetched with GET. */
  fetched?: Set<string>
}

interface OutgoingCall {
  readonly label: string
  /** The response is set once its headers have arrived. */
  response?: { socket: Socket | null | undefined }
}

/**
 * Tracks the calls through `fetch` and `node:http` that request handlers have started. A call that its handler does not
 * await, such as the mail after a 202, is work in flight too. A library's polling belongs to no request, and is not
 * work.
 *
 * Following a handler with `AsyncLocalStorage` slows every promise on Node 20 and 22, so it begins only once the
 * process is seen to call out, or has a socket open at start-up. A library that polls does so from start-up on. A first
 * call that comes after a request is therefore attributed to a handler.
 */
export class OutgoingCalls {
  /** The rough time at which the latest request of any kind arrived. The gate sets it. */
  latestRequestAt = Number.NEGATIVE_INFINITY
  /** The rough time at which the latest request arrived that was no probe or scrape. The gate sets it. */
  lastTrafficAt = Number.NEGATIVE_INFINITY
  readonly #context: ComponentContext
  readonly #origins = new AsyncLocalStorage<OriginRequest>()
  readonly #calls = new Set<OutgoingCall>()
  readonly #progress: TransferProgress<OutgoingCall>
  readonly #unwatch: () => void
  /**
   * Stands for all requests that began before handlers were followed. It is undefined while handlers are not followed.
   */
  #earlierRequests: OriginRequest | undefined
  /** The request whose response the running callback has just ended. */
  #justAnswered: OriginRequest | undefined

  constructor(context: ComponentContext) {
    this.#context = context
    this.#progress = new TransferProgress(context)
    this.#unwatch = watchClientCalls((call) => this.#begin(call))
    // An open socket may carry a long poll. Handlers are then followed from the start, so that the poll's renewal is
    // not mistaken for a handler's first call.
    if (process.getActiveResourcesInfo().some((type) => /^(TCPSocket|GetAddrInfo|Connect)/.test(type))) {
      this.#earlierRequests = { arrivedAt: Number.NEGATIVE_INFINITY }
    }
  }

  get followsHandlers(): boolean {
    return this.#earlierRequests !== undefined
  }

  /**
   * Calls `dispatch` with `args`, which hands a request to the app. `input` is the request's body, and `output` is its
   * response. This runs for every request, so it wraps two methods by assignment, which costs far less than `wrapMethod`.
   */
  runHandler<Args extends unknown[]>(
    input: EventEmitter,
    output: { end(...args: never[]): unknown },
    dispatch: (...args: Args) => boolean,
    ...args: Args
  ): boolean {
    if (!this.followsHandlers) return dispatch(...args)
    const origins = this.#origins
    const origin = { arrivedAt: this.latestRequestAt }
    // Inherited methods are looked up at each call, because Express changes both prototypes after this point.
    const ownEmit = Object.hasOwn(input, 'emit') ? input.emit : undefined
    const ownEnd = Object.hasOwn(output, 'end') ? output.end : undefined
    // A body's events come from the socket, which belongs to no one request, so its listeners need the context back.
    input.emit = (...event) => {
      const emit = ownEmit ?? Object.getPrototypeOf(input).emit
      if (input.listenerCount(event[0]) === 0) return emit.apply(input, event)
      return origins.run(origin, Reflect.apply, emit, input, event) as boolean
    }
    output.end = (...endArgs) => {
      if (origins.getStore() !== origin) this.#attributeCallbackTo(origin)
      return (ownEnd ?? Object.getPrototypeOf(output).end).apply(output, endArgs)
    }
    return origins.run(origin, dispatch, ...args)
  }

  *inFlight(): Iterable<string> {
    if (!this.#context.stopping.aborted) return
    for (const call of this.#calls) {
      // A caller may never read the body, so an answered call counts only while its bytes keep arriving.
      if (!call.response || this.#progress.isBusy(call, call.response.socket?.bytesRead ?? 0)) yield call.label
    }
  }

  close(): void {
    this.#unwatch()
    this.#calls.clear()
    this.#origins.disable()
  }

  /**
   * Attributes the running callback's calls to `origin`. A callback from a connection pool has lost its request's async
   * context, but shows which request it serves by ending that request's response.
   */
  #attributeCallbackTo(origin: OriginRequest): void {
    this.#justAnswered = origin
    // A tick that a microtask schedules runs once all microtasks have, those of `fetch` included.
    queueMicrotask(() =>
      process.nextTick(() => {
        this.#justAnswered = undefined
      }),
    )
  }

  #begin({ method, host, path, headerText }: ClientCall): CallObserver | undefined {
    const isPoll = POLL_HEADER.test(headerText) || POLL_QUERY.test(path)
    this.#earlierRequests ??= { arrivedAt: this.lastTrafficAt }
    const origin = this.#justAnswered ?? this.#origins.getStore() ?? this.#earlierRequests
    // An old request does not count, because a library that a request happened to start keeps that context for good.
    if (isPoll || performance.now() - origin.arrivedAt > this.#context.budget.gracePeriod * 2) return undefined
    // A repeated GET is polling. A handler may send one mail after another, but has no reason to fetch a URL twice.
    if (method === 'GET' && origin.fetched?.has(host + path)) return undefined

    // The label leaves out the path, which may hold a secret, as a webhook's path does.
    const call: OutgoingCall = { label: `outgoing ${method} to ${host}` }
    this.#calls.add(call)
    return {
      answered: (status, contentType, socket) => {
        call.response = { socket }
        // A GET that follows a 429 or a 5xx is a retry, and so is not taken for polling.
        if (method !== 'GET' || status === 429 || status >= 500) return
        origin.fetched = (origin.fetched ?? new Set()).add(host + path)
        // An event stream has no end to wait for. If a handler relays it, the stop waits for that handler's response.
        if (/text\/event-stream/i.test(contentType)) this.#calls.delete(call)
      },
      ended: () => {
        if (this.#context.stopping.aborted) setTimeout(() => this.#calls.delete(call), FOLLOW_UP_MS).unref()
        else this.#calls.delete(call)
      },
    }
  }
}
