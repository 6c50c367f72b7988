import type { AnswerFacts, Ending, SessionFacts } from '../timeline.js'

export interface SessionRequest {
  readonly origin: string
  readonly path: string
  /** Header names are in lower case. */
  readonly headers: Readonly<Record<string, string>>
}

/**
 * What a client reports about its connection. A client may report twice, and then only its first result for the
 * handshake and its first result for the end count.
 */
export interface ConnectionEvents {
  opened(status: number): void
  /** The handshake gave no session. */
  failed(ending: Ending, status: number, unexpected?: AnswerFacts['unexpected']): void
  /** The server provably never saw the handshake, so any client tries again. */
  refusedUnprocessed(): void
  ended(end: Pick<SessionFacts, 'ending' | 'code'>): void
}

export interface SessionConnection {
  /** Closes the connection in the orderly way of a client that is done. */
  leave(): void
  destroy(): void
  /** Returns the headers with which the same client's next connection resumes where this connection ended. */
  resumeHeaders?(): Record<string, string>
}

export type Connect = (request: SessionRequest, events: ConnectionEvents) => SessionConnection

/** Reports a response that opened no session. A status below 400 would count as served, so the wrong part is marked. */
export function declined(events: ConnectionEvents, status: number, wrongPart: 'status' | 'type' = 'status'): void {
  events.failed('answered', status, status < 400 ? wrongPart : undefined)
}
