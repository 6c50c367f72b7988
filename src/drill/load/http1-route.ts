import { buildConnector, Client, type Dispatcher } from 'undici'
import type { ConnectionKind, Ending } from '../timeline.js'
import { BodyReader } from './body-reader.js'
import { type Answer, endingOf, type Outgoing, type Route, SAMPLE_LENGTH } from './route.js'

/** An undici client holds one connection, and replaces it when it closes. */
interface Slot {
  readonly client: Client
  /** How many requests the client's present connection has carried. */
  uses: number
}

const REMOVED = new Error('The router opens no connection to a replica that it has removed')
/** One error is shared, since undici would otherwise build an error and a stack trace for every connection. */
const CLOSED = new Error('The drill closed the connection')
const connector = buildConnector({})

/**
 * An HTTP/1.1 pool with no limit, so that no request waits for another. undici's own pool would not say which
 * connections are reused.
 */
export class Http1Route implements Route {
  readonly #origin: string
  readonly #kind: ConnectionKind
  readonly #slots = new Set<Slot>()
  /** The client that has been idle longest is used first, so that no connection races a server's idle timeout. */
  readonly #idle: Slot[] = []
  #removed = false

  constructor(origin: string, kind: ConnectionKind) {
    this.#origin = origin
    this.#kind = kind
  }

  get spent(): boolean {
    return this.#removed && (this.#kind !== 'pinned' || this.#slots.size === 0)
  }

  async send(request: Outgoing): Promise<Answer | undefined> {
    const slot = this.#idle.shift() ?? (this.#removed ? undefined : this.#open())
    if (!slot) return undefined
    const answer = await exchange(slot, request)
    if (answer?.ending === 'answered' && (!this.#removed || this.#kind === 'pinned')) this.#idle.push(slot)
    else this.#close(slot)
    return answer
  }

  remove(): void {
    this.#removed = true
    if (this.#kind !== 'pinned') for (const slot of this.#idle.splice(0)) this.#close(slot)
  }

  async destroy(): Promise<void> {
    this.#removed = true
    this.#idle.length = 0
    await Promise.all([...this.#slots].map((slot) => this.#close(slot)))
  }

  #open(): Slot {
    const client = new Client(this.#origin, {
      pipelining: this.#kind === 'new' ? 0 : 1,
      // This is a proxy's usual idle timeout. The other two timeouts are off, since each request has its own.
      keepAliveTimeout: 60_000,
      headersTimeout: 0,
      bodyTimeout: 0,
      connect: (options, connected) => {
        slot.uses = 0
        if (this.#removed) queueMicrotask(() => connected(REMOVED, null))
        else connector(options, connected)
      },
    })
    const slot = { client, uses: 0 }
    this.#slots.add(slot)
    return slot
  }

  #close(slot: Slot): Promise<void> {
    this.#slots.delete(slot)
    return slot.client.destroy(CLOSED)
  }
}

function exchange(slot: Slot, request: Outgoing): Promise<Answer | undefined> {
  const { method, path, headers, body, timeout, sample } = request
  const reader = new BodyReader(request.expectedTexts)
  return new Promise((resolve) => {
    const answer: Answer = { ending: 'timeout', status: 0, reused: false }
    const timer = setTimeout(() => resolve({ ...answer }), timeout)
    const end = (ending: Ending | undefined) => {
      clearTimeout(timer)
      if (ending) answer.ending = ending
      resolve(ending && { ...answer, ...reader.facts })
    }
    slot.client.dispatch(
      { method: method as Dispatcher.HttpMethod, path, headers, body },
      {
        onRequestStart() {
          answer.reused = slot.uses++ > 0
        },
        onResponseStart(_controller, status, responseHeaders) {
          if (status >= 200) answer.status = status
          if (sample) answer.contentType = String(responseHeaders['content-type'])
        },
        onResponseData(_controller, chunk) {
          reader.add(chunk)
          if (sample) answer.body = `${answer.body ?? ''}${chunk}`.slice(0, SAMPLE_LENGTH)
        },
        onResponseEnd: () => end('answered'),
        onResponseError: (_controller, error) => end(error === REMOVED ? undefined : endingOf(error, answer.status)),
      },
    )
  })
}
