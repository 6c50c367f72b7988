import type { ConnectionKind } from '../timeline.js'
import { Http2Upstream } from './http2-upstream.js'
import type { Answer, Outgoing, Upstream } from './upstream.js'

export const HEALTH_CHECK_PATH = '/grpc.health.v1.Health/Check'
/** Before each message come one byte that marks compression, and four that give the message's length. */
export const GRPC_PREFIX_BYTES = 5

/** Sends unary calls over HTTP/2. A request's body is its message in hex, and no body stands for the empty message. */
export class GrpcUpstream implements Upstream {
  readonly #http2: Http2Upstream

  constructor(origin: string, kind: ConnectionKind) {
    this.#http2 = new Http2Upstream(origin, kind)
  }

  get exhausted(): boolean {
    return this.#http2.exhausted
  }

  async send(request: Outgoing): Promise<Answer | undefined> {
    const givenType = request.headers['content-type']
    const contentType = givenType?.startsWith('application/grpc') ? givenType : 'application/grpc'
    const answer = await this.#http2.send({
      ...request,
      headers: { ...request.headers, 'content-type': contentType, te: 'trailers' },
      body: withPrefix(Buffer.from(String(request.body ?? ''), 'hex')),
    })
    return answer && asResultOfCall(answer, request.path)
  }

  remove(): void {
    this.#http2.remove()
  }

  destroy(): Promise<void> {
    return this.#http2.destroy()
  }
}

function withPrefix(message: Buffer): Buffer {
  const prefix = Buffer.alloc(GRPC_PREFIX_BYTES)
  prefix.writeUInt32BE(message.length, 1)
  return Buffer.concat([prefix, message])
}

/** A gRPC client succeeds only on the status OK together with a message, whatever HTTP says. */
function asResultOfCall(answer: Answer, path: string): Answer {
  const { ending, status, grpcStatus, bodyBytes = 0 } = answer
  if (ending !== 'answered') return answer
  if (grpcStatus === undefined) return status < 400 ? { ...answer, ending: 'other' } : answer
  if (grpcStatus !== 0) return answer
  if (bodyBytes < GRPC_PREFIX_BYTES) return { ...answer, ending: 'truncated' }
  // The health check's message is meant to change in a stop, so its length must not count as evidence of a loss.
  return { ...answer, bodyBytes: path === HEALTH_CHECK_PATH ? GRPC_PREFIX_BYTES : bodyBytes - GRPC_PREFIX_BYTES }
}
