import type { AnswerFacts, Ending } from '../timeline.js'

export interface Outgoing {
  readonly method: string
  readonly path: string
  /** Header names are in lower case. */
  readonly headers: Readonly<Record<string, string>>
  readonly body: string | Buffer | undefined
  /** Limits the whole exchange. An idle timeout would never catch a response that trickles. */
  readonly timeout: number
  /** Keeps the start of the response, by which probe discovery tells one path from another. */
  readonly sample?: boolean
  /** An answer whose body lacks one of these texts is marked `unexpected`. */
  readonly expectedTexts?: readonly Buffer[]
}

export interface Answer extends AnswerFacts {
  ending: Ending
  status: number
  reused: boolean
  /** What the gRPC health service said, such as NOT_SERVING. */
  statusName?: string
  contentType?: string
  body?: string
}

/** The connections of one kind that the router keeps to one replica or URL. */
export interface Upstream {
  /** True once no more requests can be sent through this upstream. */
  readonly exhausted: boolean
  /**
   * Sends a request once, and reads the response to its end. Never rejects. Resolves to undefined if the request
   * provably never reached the service, for a reason that makes any client take another connection.
   */
  send(request: Outgoing): Promise<Answer | undefined>
  /** Stops opening connections, because the router has removed the replica. Requests in flight go on. */
  remove(): void
  destroy(): Promise<void>
}

export const MAX_SAMPLE_LENGTH = 1000

const ENDING_OF_CODE: Readonly<Record<string, Ending>> = {
  ECONNREFUSED: 'refused',
  ECONNRESET: 'reset',
  EPIPE: 'reset',
  UND_ERR_SOCKET: 'reset',
  ERR_HTTP2_STREAM_ERROR: 'reset',
  ERR_HTTP2_SESSION_ERROR: 'reset',
  ETIMEDOUT: 'timeout',
  UND_ERR_CONNECT_TIMEOUT: 'timeout',
}

export function endingOf(error: NodeJS.ErrnoException, status: number): Ending {
  if (status > 0) return 'truncated'
  const cause = error.cause as NodeJS.ErrnoException | undefined
  return ENDING_OF_CODE[error.code ?? ''] ?? ENDING_OF_CODE[cause?.code ?? ''] ?? 'other'
}
