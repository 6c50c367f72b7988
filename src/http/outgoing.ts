import { AsyncLocalStorage } from 'node:async_hooks'
import type { EventEmitter } from 'node:events'
import type { Socket } from 'node:net'
import type { ComponentContext } from '../lifecycle/component.js'
import { TransferProgress } from '../lifecycle/progress.js'
import { type CallObserver, type ClientCall, watchClientCalls } from './client-calls.js'

/** A call counts for this long after its end, in which the code that waited for it may begin the next. */
const FOLLOW_UP_MS = 20
/** The long polls of SQS, Kubernetes, etcd and Consul say what they are, as does the relay of our own probes. */
const POLL_HEADER = /x-amz-target,\w+\.ReceiveMessage|user-agent,lameduck(,|$)/i
const POLL_QUERY = /[?&](watch=(true|1)|wait=(true|\d+[sm]))(&|$)/

/** The request whose handler makes a call. */
interface Origin {
  readonly arrivedAt: number
  /** The URLs that it has fetched with GET. */
  fetched?: Set<string>
}

interface Call {
  readonly label: string
  /** Set once the answer has begun. */
  response?: { socket: Socket | null | undefined }
}

/**
 * The calls through `fetch` and `node:http` that a request's handler has started. One that the handler does not await,
 * such as the mail after a 202, is work too. The polling of a library belongs to no request, and is not.
 *
 * Following a handler through its promises slows every promise on Node 20 and 22. It therefore begins only once the
 * process is seen to call out. A library that polls does so from start-up on, so a first call that comes after a
 * request is taken for a handler's.
 */
export class OutgoingCalls {
  /** The time at which the latest request of any kind arrived. The gate sets it, since it reads the clock anyway. */
  latestRequestAt = Number.NEGATIVE_INFINITY
  /** The rough time at which the latest request arrived that was no probe or scrape. The gate sets it. */
  lastTrafficAt = Number.NEGATIVE_INFINITY
  readonly #context: ComponentContext
  readonly #origins = new AsyncLocalStorage<Origin>()
  readonly #calls = new Set<Call>()
  readonly #progress: TransferProgress<Call>
  readonly #unwatch: () => void
  /** Stands for the requests that began before handlers were followed. Undefined until then. */
  #earlierRequests: Origin | undefined
  /** The request that the running callback has answered. */
  #justAnswered: Origin | undefined

  constructor(context: ComponentContext) {
    this.#context = context
    this.#progress = new TransferProgress(context)
    this.#unwatch = watchClientCalls((call) => this.#begin(call))
    // A call that is under way already may be a long poll, whose renewal must not pass for a first call.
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
      // A caller may leave a body unread.
      if (!call.response || this.#progress.isBusy(call, call.response.socket?.bytesRead ?? 0)) yield call.label
    }
  }

  close(): void {
    this.#unwatch()
    this.#calls.clear()
    this.#origins.disable()
  }

  /** A callback from a pooled connection has lost its request's context, but shows whose it is by answering. */
  #attributeCallbackTo(origin: Origin): void {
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
    // A library that a request happened to start keeps that request's context for good.
    if (isPoll || performance.now() - origin.arrivedAt > this.#context.budget.gracePeriod * 2) return undefined
    // A handler may well send one mail after another, but has no reason to fetch one URL again and again.
    if (method === 'GET' && origin.fetched?.has(host + path)) return undefined

    // The path may hold a secret, as a webhook's does.
    const call: Call = { label: `outgoing ${method} to ${host}` }
    this.#calls.add(call)
    return {
      answered: (status, contentType, socket) => {
        call.response = { socket }
        // A GET that follows such an answer is a retry, and no poll.
        if (method !== 'GET' || status === 429 || status >= 500) return
        origin.fetched = (origin.fetched ?? new Set()).add(host + path)
        // Such a feed has no end to wait for. If a handler passes it on, that response is waited for in its own right.
        if (/text\/event-stream/i.test(contentType)) this.#calls.delete(call)
      },
      ended: () => {
        if (this.#context.stopping.aborted) setTimeout(() => this.#calls.delete(call), FOLLOW_UP_MS).unref()
        else this.#calls.delete(call)
      },
    }
  }
}
