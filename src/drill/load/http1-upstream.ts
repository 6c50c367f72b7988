import { buildConnector, Client, type Dispatcher } from 'undici'
import type { ConnectionKind, Ending } from '../timeline.js'
import { BodyReader } from './body-reader.js'
import { type Answer, endingOf, MAX_SAMPLE_LENGTH, type Outgoing, type Upstream } from './upstream.js'

/** An undici client holds one connection, and replaces it when it closes. */
interface PooledClient {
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
export class Http1Upstream implements Upstream {
  readonly #origin: string
  readonly #kind: ConnectionKind
  readonly #clients = new Set<PooledClient>()
  /** The client that has been idle longest is used first, so that no connection races a server's idle timeout. */
  readonly #idle: PooledClient[] = []
  #removed = false

  constructor(origin: string, kind: ConnectionKind) {
    this.#origin = origin
    this.#kind = kind
  }

  get exhausted(): boolean {
    return this.#removed && (this.#kind !== 'pinned' || this.#clients.size === 0)
  }

  async send(request: Outgoing): Promise<Answer | undefined> {
    const pooled = this.#idle.shift() ?? (this.#removed ? undefined : this.#open())
    if (!pooled) return undefined
    const answer = await exchange(pooled, request)
    if (answer?.ending === 'answered' && (!this.#removed || this.#kind === 'pinned')) this.#idle.push(pooled)
    else this.#close(pooled)
    return answer
  }

  remove(): void {
    this.#removed = true
    if (this.#kind !== 'pinned') for (const pooled of this.#idle.splice(0)) this.#close(pooled)
  }

  async destroy(): Promise<void> {
    this.#removed = true
    this.#idle.length = 0
    await Promise.all([...this.#clients].map((pooled) => this.#close(pooled)))
  }

  #open(): PooledClient {
    const client = new Client(this.#origin, {
      pipelining: this.#kind === 'new' ? 0 : 1,
      // This is a proxy's usual idle timeout. The other two timeouts are off, since each request has its own.
      keepAliveTimeout: 60_000,
      headersTimeout: 0,
      bodyTimeout: 0,
      connect: (options, connected) => {
        pooled.uses = 0
        if (this.#removed) queueMicrotask(() => connected(REMOVED, null))
        else connector(options, connected)
      },
    })
    const pooled = { client, uses: 0 }
    this.#clients.add(pooled)
    return pooled
  }

  #close(pooled: PooledClient): Promise<void> {
    this.#clients.delete(pooled)
    return pooled.client.destroy(CLOSED)
  }
}

function exchange(pooled: PooledClient, request: Outgoing): Promise<Answer | undefined> {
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
    pooled.client.dispatch(
      { method: method as Dispatcher.HttpMethod, path, headers, body },
      {
        onRequestStart() {
          answer.reused = pooled.uses++ > 0
        },
        onResponseStart(_controller, status, responseHeaders) {
          if (status >= 200) answer.status = status
          if (sample) answer.contentType = String(responseHeaders['content-type'])
        },
        onResponseData(_controller, chunk) {
          reader.add(chunk)
          if (sample) answer.body = `${answer.body ?? ''}${chunk}`.slice(0, MAX_SAMPLE_LENGTH)
        },
        onResponseEnd: () => end('answered'),
        onResponseError: (_controller, error) => end(error === REMOVED ? undefined : endingOf(error, answer.status)),
      },
    )
  })
}
