import type { EventEmitter } from 'node:events'
import type { Http2ServerResponse, IncomingHttpHeaders, ServerHttp2Stream } from 'node:http2'
import type { Exchange, Reply } from './exchange.js'

export class Http2Exchange implements Exchange {
  readonly method: string
  readonly url: string
  readonly headers: IncomingHttpHeaders
  readonly stream: ServerHttp2Stream
  /** Set if the app uses the compatibility API. */
  response: Http2ServerResponse | undefined
  isProbe = false

  constructor(stream: ServerHttp2Stream, headers: IncomingHttpHeaders) {
    this.method = headers[':method'] ?? ''
    this.url = headers[':path'] ?? ''
    this.headers = headers
    this.stream = stream
  }

  get outputs(): EventEmitter[] {
    return this.response ? [this.response, this.stream] : [this.stream]
  }

  get headersSent(): boolean {
    return this.stream.headersSent
  }

  get contentType(): string | undefined {
    const [, value] = Object.entries(this.stream.sentHeaders ?? {}).find(([name]) => /^content-type$/i.test(name)) ?? []
    return value?.toString()
  }

  get ended(): boolean {
    return this.stream.writableEnded
  }

  reply({ status, headers, body }: Reply): void {
    const { stream } = this
    // The client may have left while a readiness check ran, and may reset the stream at any time.
    if (stream.closed || stream.destroyed) return
    stream.on('error', () => {})
    stream.respond({ ...headers, ':status': status })
    if (!stream.writableEnded) stream.end(body)
  }

  end(): void {
    if (this.response) this.response.end()
    else this.stream.end()
  }
}
