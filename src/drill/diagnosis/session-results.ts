import type { DrillTimeline, RequestFacts, SessionFacts } from '../timeline.js'
import { failsMoreOften } from './baseline.js'
import type { DiagnosisInput } from './causes.js'

/** A server that ends a session sooner than this, with nothing being stopped, has refused its client. */
const MIN_STAY_MS = 1000

/**
 * How a session's end is judged.
 * - `goodbye`, `noGoodbye`: the server ended the session properly, or did not.
 * - `usualError`: a close frame had an error code that the path also gives outside a stop.
 * - `killed`: the drill's own SIGKILL ended the session.
 * - `suspect`: there was no goodbye, but the drill's slowness may be the cause.
 * - `left`: the session was still open when the drill ended.
 */
type SessionResult = 'goodbye' | 'noGoodbye' | 'usualError' | 'killed' | 'suspect' | 'left'

export interface JudgedSession extends SessionFacts {
  readonly result: SessionResult
}

interface JudgedPath {
  /** The long-lived sessions, and the short visits that were lost, in order of ending. */
  readonly sessions: readonly JudgedSession[]
  /** The sessions that the server refused with nothing being stopped. The list is empty unless most were refused. */
  readonly refused: readonly SessionFacts[]
}

/** Yields the handshakes of one session path. In `setup.requests`, the session paths follow the ordinary routes. */
export function* handshakesOn(
  line: number,
  { requests }: DrillTimeline,
  { setup }: DiagnosisInput,
): Iterable<RequestFacts> {
  const wanted = setup.requests.length - setup.sessions.length + line
  for (const request of requests) if (request.line === wanted) yield request
}

export function judgePath(line: number, timeline: DrillTimeline, input: DiagnosisInput): JudgedPath {
  const all = (timeline.sessions ?? []).filter((session) => session.line === line)
  const refused = refusalsAmong(all, input)
  const errors = all.filter(({ ending }) => ending === 'error')
  const stopCodes = refused.length > 0 ? [] : codesOfStop(errors, handshakesOn(line, timeline, input), input)
  const sessions = all
    .map((session) => ({ ...session, result: resultOf(session, stopCodes, input) }))
    .filter(({ isVisit, result }) => !isVisit || result === 'noGoodbye' || result === 'suspect')
  return { sessions, refused }
}

function resultOf(
  session: SessionFacts,
  stopCodes: readonly number[],
  { counts, stops }: DiagnosisInput,
): SessionResult {
  const { ending, code = 0, replica, sentAt, endedAt } = session
  if (ending === 'goodbye') return 'goodbye'
  if (ending === 'error' && (counts.isUndisturbed(session) || !stopCodes.includes(code))) return 'usualError'
  const { at = {}, removalDue = Infinity } = counts.traffic.get(replica)?.replica ?? {}
  // A connection that is still open after its replica has exited got no goodbye, so it is judged below.
  if (ending === 'left' && at.exited === undefined) return 'left'
  if (endedAt >= (at.killed ?? at.crashed ?? Infinity)) return 'killed'
  // When a wrapper exits, the drill kills the service that it leaves behind.
  if (stops.get(replica)?.signalLost && endedAt >= (at.signalled ?? Infinity)) return 'killed'
  return sentAt > removalDue ? 'suspect' : 'noGoodbye'
}

/** Most sessions must be refused, not all: a refusal may cross a signal, or look slow to a drill that stalls. */
function refusalsAmong(sessions: readonly SessionFacts[], { counts }: DiagnosisInput): SessionFacts[] {
  const kept = sessions.filter(
    ({ isVisit, replica, openedAt }) => !isVisit && counts.isUndisturbed({ replica, endedAt: openedAt }),
  )
  const isRefusal = ({ ending, openedAt, endedAt }: SessionFacts) =>
    ending === 'error' || (ending === 'goodbye' && endedAt - openedAt < MIN_STAY_MS)
  const refused = kept.filter((session) => counts.isUndisturbed(session) && isRefusal(session))
  return refused.length > kept.length / 2 ? refused : []
}

/** Returns the error codes that occur only in a stop, or that new clients get far more often during a stop. */
function codesOfStop(
  errors: readonly SessionFacts[],
  handshakes: Iterable<RequestFacts>,
  { counts }: DiagnosisInput,
): number[] {
  if (errors.length === 0) return []
  const sent = { usual: 0, stop: 0 }
  for (const handshake of handshakes) sent[counts.isUndisturbed(handshake) ? 'usual' : 'stop']++
  return [...new Set(errors.flatMap(({ code }) => code ?? []))].filter((code) => {
    const closed = errors.filter((session) => session.code === code)
    if (!closed.some((session) => counts.isUndisturbed(session))) return true
    const visits = closed.filter(({ isVisit }) => isVisit)
    const usual = visits.filter((visit) => counts.isUndisturbed(visit)).length
    // A visit may begin before the signal and end after it.
    const inStop = Math.min(visits.length - usual, sent.stop)
    return failsMoreOften([inStop, sent.stop], [usual, sent.usual])
  })
}
