import type { EventEmitter } from 'node:events'
import type { Http2ServerResponse, IncomingHttpHeaders, OutgoingHttpHeaders, ServerHttp2Stream } from 'node:http2'
import { wrapMethod } from '../common/wrap-method.js'
import { AnswerRecorder } from './app-readiness.js'
import { ignoreLaterWrites } from './event-streams.js'
import type { Exchange, Reply } from './exchange.js'

const RESPONDERS = ['respond', 'respondWithFile', 'respondWithFD']

export class Http2Exchange implements Exchange {
  readonly method: string
  readonly url: string
  readonly headers: IncomingHttpHeaders
  readonly stream: ServerHttp2Stream
  /** The response is set only if the app uses Node's compatibility API. */
  response: Http2ServerResponse | undefined
  isProbe = false
  #askedApp = false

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

  get status(): number {
    return Number(this.stream.sentHeaders?.[':status'] ?? 200)
  }

  get contentType(): string | undefined {
    return contentTypeIn(this.stream.sentHeaders)
  }

  get ended(): boolean {
    return this.stream.writableEnded
  }

  reply({ status, headers, body }: Reply): void {
    const { stream } = this
    // The client may have left while a readiness check ran, and may reset the stream at any time.
    if (stream.closed || stream.destroyed) return
    stream.on('error', () => {})
    if (this.#askedApp) for (const name of [...RESPONDERS, 'write', 'end']) Reflect.deleteProperty(stream, name)
    stream.respond({ ...headers, ':status': status })
    if (!stream.writableEnded) stream.end(body)
    if (this.#askedApp) for (const output of this.outputs) ignoreLaterWrites(output)
  }

  /** Hands the app the stream with its output diverted, and resolves to what the app wrote. */
  askApp(dispatch: () => void): Promise<Reply> {
    const { stream } = this
    const recorder = new AnswerRecorder()
    const divert = (name: string, record: (...args: never[]) => void) => {
      wrapMethod(stream, name, (_original, args) => {
        record(...(args as never[]))
        const callback: unknown = args.at(-1)
        if (typeof callback === 'function') setImmediate(() => callback())
        return stream
      })
    }
    const head = (headers: OutgoingHttpHeaders = {}) => {
      recorder.head(Number(headers[':status'] ?? 200), contentTypeIn(headers))
    }
    for (const name of RESPONDERS) {
      divert(name, (first, second?: OutgoingHttpHeaders & { endStream?: boolean }) => {
        head(name === 'respond' ? first : second)
        if (name !== 'respond' || second?.endStream) recorder.end()
      })
    }
    divert('write', (chunk) => recorder.write(chunk))
    divert('end', (chunk) => {
      recorder.write(chunk)
      recorder.end()
    })
    this.#askedApp = true
    delete this.headers['accept-encoding']
    setImmediate(() => stream.destroyed || dispatch())
    return recorder.answer
  }

  end(): void {
    if (this.response) this.response.end()
    else this.stream.end()
  }
}

function contentTypeIn(headers: OutgoingHttpHeaders = {}): string | undefined {
  const [, value] = Object.entries(headers).find(([name]) => /^content-type$/i.test(name)) ?? []
  return value?.toString()
}
