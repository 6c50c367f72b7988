import type { EventEmitter } from 'node:events'
import type { IncomingHttpHeaders, IncomingMessage, ServerResponse } from 'node:http'
import { wrapMethod } from '../common/wrap-method.js'
import { AnswerRecorder, MAX_SILENCE_MS } from './app-readiness.js'
import type { Exchange, Reply } from './exchange.js'
import { discardingSocket, refuseKeepAlive, sentContentType } from './node-internals.js'

export class Http1Exchange implements Exchange {
  readonly method: string
  readonly url: string
  readonly request: IncomingMessage
  readonly response: ServerResponse
  isProbe = false

  constructor(request: IncomingMessage, response: ServerResponse) {
    this.method = request.method ?? ''
    // Routers rewrite `url`, and by convention keep the URL that arrived in `originalUrl`.
    this.url = Reflect.get(request, 'originalUrl') ?? request.url ?? ''
    this.request = request
    this.response = response
  }

  get headers(): IncomingHttpHeaders {
    return this.request.headers
  }

  get outputs(): EventEmitter[] {
    return [this.response]
  }

  get headersSent(): boolean {
    return this.response.headersSent
  }

  get status(): number {
    return this.response.statusCode
  }

  get contentType(): string | undefined {
    return sentContentType(this.response)
  }

  get ended(): boolean {
    return this.response.writableEnded
  }

  reply({ status, headers, body }: Reply): void {
    this.response.writeHead(status, { ...headers, 'content-length': Buffer.byteLength(body) })
    this.response.end(body)
  }

  end(): void {
    this.response.end()
  }

  /** Hands the app the request with a response that is connected to no client, and resolves to what the app wrote. */
  askApp(dispatch: (response: ServerResponse) => void): Promise<Reply> {
    const { request } = this
    const response = new (this.response.constructor as typeof ServerResponse)(request)
    const socket = discardingSocket()
    response.assignSocket(socket)
    const expiry = setTimeout(() => socket.destroy(), MAX_SILENCE_MS).unref()
    response.once('finish', () => {
      clearTimeout(expiry)
      socket.destroy()
    })
    const recorder = new AnswerRecorder()
    wrapMethod(response, 'writeHead', (writeHead, args) => {
      writeHead(...args)
      recorder.head(response.statusCode, sentContentType(response))
      return response
    })
    for (const name of ['write', 'end']) {
      wrapMethod(response, name, (write, args) => {
        const result = write(...args)
        recorder.write(args[0])
        if (name === 'end') recorder.end()
        return result
      })
    }
    delete request.headers['accept-encoding']
    setImmediate(dispatch, response)
    return recorder.answer
  }

  /** Makes the response say `Connection: close`, if `decide` agrees when the headers are written. */
  closeConnectionIf(decide: () => boolean): void {
    const { response } = this
    wrapMethod(response, 'writeHead', (writeHead, args) => {
      if (response.headersSent || !decide()) return writeHead(...args)
      refuseKeepAlive(response)
      // A `Connection: keep-alive` header from the app, as proxies and event streams set, would overrule Node's flag.
      if (response.hasHeader('connection')) response.setHeader('connection', 'close')
      return writeHead(...args.map(withConnectionClose))
    })
  }
}

/**
 * Sets any `Connection` header in an argument of `writeHead` to `close`. Headers come as an object, as pairs, or as a
 * flat list.
 */
function withConnectionClose(argument: unknown): unknown {
  if (typeof argument !== 'object' || argument === null) return argument
  const replace = (name: unknown, value: unknown) => (String(name).toLowerCase() === 'connection' ? 'close' : value)
  const replacePair = ([name, value]: unknown[]) => [name, replace(name, value)]
  if (!Array.isArray(argument)) return Object.fromEntries(Object.entries(argument).map(replacePair))
  if (Array.isArray(argument[0])) return argument.map(replacePair)
  return argument.map((item, index) => (index % 2 === 1 ? replace(argument[index - 1], item) : item))
}
