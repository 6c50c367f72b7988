import { constants } from 'node:os'
import type { FailureKind } from './result.js'
import type { AnswerFacts, Exit } from './timeline.js'

export const TOO_MANY_REQUESTS = 429
export const GRPC_UNIMPLEMENTED = 12
/** A crash drill also retries after these statuses, since the first attempt may still be running. */
const RETRY_STATUSES = [408, 409, 425, TOO_MANY_REQUESTS]

/** The HTTP status that google.rpc.Code maps each gRPC status to, indexed by the gRPC status. */
const HTTP_STATUS_OF_GRPC = [200, 499, 500, 400, 504, 404, 409, 403, 429, 400, 409, 400, 501, 500, 503, 500, 401]

const GRPC_STATUS_NAMES =
  `OK CANCELLED UNKNOWN INVALID_ARGUMENT DEADLINE_EXCEEDED NOT_FOUND ALREADY_EXISTS PERMISSION_DENIED
  RESOURCE_EXHAUSTED FAILED_PRECONDITION ABORTED OUT_OF_RANGE UNIMPLEMENTED INTERNAL UNAVAILABLE DATA_LOSS
  UNAUTHENTICATED`.split(/\s+/)

/** The status by which an answer is judged. A failed gRPC call has 200 on the wire. */
export function statusOf({ status, grpcStatus }: AnswerFacts): number {
  return grpcStatus ? (HTTP_STATUS_OF_GRPC[grpcStatus] ?? 500) : status
}

/** Names the status, as in `404` or `grpc-status 14 UNAVAILABLE`. */
export function describeStatus({ status, grpcStatus }: AnswerFacts): string {
  return grpcStatus ? `grpc-status ${grpcStatus} ${GRPC_STATUS_NAMES[grpcStatus]}` : String(status)
}

export function failureOf(answer: AnswerFacts): FailureKind | undefined {
  if (answer.ending !== 'answered') return answer.ending
  if (statusOf(answer) >= 500) return answer.status >= 500 ? '5xx' : 'grpc'
  return answer.unexpected ? 'unexpected' : undefined
}

export function isServerError(kind: FailureKind | undefined): boolean {
  return kind === '5xx' || kind === 'grpc'
}

/** Whether a client that retries would send the request again. */
export function callsForRetry(answer: AnswerFacts): boolean {
  const status = statusOf(answer)
  return answer.ending !== 'answered' || status >= 500 || RETRY_STATUSES.includes(status)
}

export function noFailures(): Record<FailureKind, number> {
  return { refused: 0, reset: 0, truncated: 0, timeout: 0, '5xx': 0, grpc: 0, unexpected: 0, other: 0 }
}

/** Whether a health checker would count the answer as a passed probe. */
export function passes(answer: AnswerFacts): boolean {
  return answer.ending === 'answered' && statusOf(answer) < 400
}

/** How a shell, a JVM or a container engine reports an end by this signal, such as 143 for SIGTERM. */
export function exitCodeOf(signal: NodeJS.Signals): number {
  return 128 + constants.signals[signal]
}

export function howItEnded(exit: Exit): string {
  return typeof exit === 'number' ? `exited with code ${exit}` : `was ended by ${exit}`
}
