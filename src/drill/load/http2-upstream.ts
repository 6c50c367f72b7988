import { type ClientHttp2Session, connect, constants, type IncomingHttpHeaders } from 'node:http2'
import type { ConnectionKind } from '../timeline.js'
import { BodyReader } from './body-reader.js'
import { type Answer, endingOf, MAX_SAMPLE_LENGTH, type Outgoing, type Upstream } from './upstream.js'

/** gRPC-Web is left out, since it carries its status in the body. */
const GRPC_CONTENT_TYPE = /^application\/grpc($|[+;])/
const GRPC_UNKNOWN = 2
const MAX_GRPC_STATUS = 16

/**
 * Uses one multiplexed connection at a time. The client is Node's own, because undici 7 destroys a session at its first
 * GOAWAY, which would blame a sound server for the streams that were open.
 * See https://github.com/nodejs/undici/issues/5089.
 */
export class Http2Upstream implements Upstream {
  readonly #origin: string
  readonly #kind: ConnectionKind
  readonly #sessions = new Set<ClientHttp2Session>()
  #current: ClientHttp2Session | undefined
  #removed = false

  constructor(origin: string, kind: ConnectionKind) {
    this.#origin = origin
    this.#kind = kind
  }

  get exhausted(): boolean {
    return this.#removed && !this.#usable()
  }

  async send(request: Outgoing): Promise<Answer | undefined> {
    const existing = this.#usable()
    if (!existing && this.#removed) return undefined
    const session = existing ?? this.#open()
    const answer = await exchange(session, request)
    if (this.#kind === 'new') session.destroy()
    return answer && { ...answer, reused: existing !== undefined }
  }

  remove(): void {
    this.#removed = true
    if (this.#kind === 'pinned') return
    // A session that is closed while it connects would drop the streams that are waiting for it.
    const session = this.#current
    if (session?.connecting) session.once('connect', () => setImmediate(() => session.close()))
    else setImmediate(() => session?.close())
    this.#current = undefined
  }

  async destroy(): Promise<void> {
    this.#removed = true
    for (const session of this.#sessions) session.destroy()
  }

  /** Returns the current session if it takes new streams. Node closes a session when it receives a GOAWAY. */
  #usable(): ClientHttp2Session | undefined {
    const session = this.#current
    return session && !session.closed && !session.destroyed ? session : undefined
  }

  #open(): ClientHttp2Session {
    // The session's error can be ignored, since its streams report the same error.
    const session = connect(this.#origin).on('error', () => {})
    this.#sessions.add(session)
    session.once('close', () => this.#sessions.delete(session))
    if (this.#kind !== 'new') this.#current = session
    return session
  }
}

function exchange(session: ClientHttp2Session, request: Outgoing): Promise<Answer | undefined> {
  const { method, path, body, timeout, sample } = request
  const { host, ...headers } = request.headers
  const answer: Answer = { ending: 'timeout', status: 0, reused: false }
  const pseudoHeaders = { ':method': method, ':path': path, ...(host && { ':authority': host }) }
  const stream = session.request({ ...headers, ...pseudoHeaders }, { endStream: body === undefined })
  if (body !== undefined) stream.end(body)

  return new Promise((resolve) => {
    const reader = new BodyReader(request.expectedTexts)
    let missingBytes = 0
    let isGrpc = false
    let grpcStatus: number | undefined
    let failure: NodeJS.ErrnoException | undefined
    const timer = setTimeout(() => {
      resolve({ ...answer })
      stream.close(constants.NGHTTP2_CANCEL)
    }, timeout)
    stream.on('response', (fields) => {
      answer.status = Number(fields[':status'])
      isGrpc = answer.status === 200 && GRPC_CONTENT_TYPE.test(fields['content-type'] ?? '')
      grpcStatus = grpcStatusIn(fields)
      if (method !== 'HEAD' && answer.status !== 304) missingBytes = Number(fields['content-length'] ?? 0)
      if (sample) answer.contentType = String(fields['content-type'])
    })
    stream.on('trailers', (fields) => {
      grpcStatus = grpcStatusIn(fields) ?? grpcStatus
    })
    stream.on('data', (chunk: Buffer) => {
      reader.add(chunk)
      missingBytes -= chunk.length
      if (sample) answer.body = `${answer.body ?? ''}${chunk}`.slice(0, MAX_SAMPLE_LENGTH)
    })
    stream.on('error', (error) => {
      failure = error
    })
    stream.on('close', () => {
      clearTimeout(timer)
      // RFC 9113, section 8.7: a refused stream was not processed, and clients send it again.
      if (stream.rstCode === constants.NGHTTP2_REFUSED_STREAM || failure?.code === 'ERR_HTTP2_GOAWAY_SESSION') {
        resolve(undefined)
      } else if (failure) resolve({ ...answer, ending: endingOf(failure, answer.status) })
      else if (answer.status === 0) resolve({ ...answer, ending: 'reset' })
      else if (stream.rstCode || missingBytes > 0 || (isGrpc && grpcStatus === undefined))
        resolve({ ...answer, ending: 'truncated' })
      else resolve({ ...answer, ...reader.facts, grpcStatus, ending: 'answered' })
    })
  })
}

/** A code that gRPC does not define counts as UNKNOWN, as it does for gRPC's clients. */
function grpcStatusIn({ 'grpc-status': field }: IncomingHttpHeaders): number | undefined {
  if (field === undefined) return undefined
  return /^\d+$/.test(String(field)) && Number(field) <= MAX_GRPC_STATUS ? Number(field) : GRPC_UNKNOWN
}
