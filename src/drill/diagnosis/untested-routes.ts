import { formatDuration } from '../../common/duration.js'
import { PROTOCOLS } from '../load/protocols.js'
import { describeStatus, failureOf, GRPC_UNIMPLEMENTED, statusOf, TOO_MANY_REQUESTS } from '../outcomes.js'
import { routeNames, type Setup } from '../result.js'
import type { DrillTimeline, RequestFacts } from '../timeline.js'
import type { DiagnosisInput } from './causes.js'

/** Unlike a redirect to a login page or to HTTPS, these statuses come from a handler that has done its work. */
const HANDLED_REDIRECTS = [303, 304]
const MIN_HANDLED_SHARE = 0.1
const MAX_RATE_LIMITED_SHARE = 0.05

interface RouteTally {
  sent: number
  handled: number
  rateLimited: number
  /** The requests that were not handled, grouped by how they ended. */
  readonly others: Map<string, { readonly example: RequestFacts; count: number }>
}

/** Returns a sentence for each route whose handler the drill hardly reached, with the flag to change. */
export function untestedRoutes({ requests, sessions }: DrillTimeline, { setup, counts }: DiagnosisInput): string[] {
  const tallies = setup.requests.map((): RouteTally => ({ sent: 0, handled: 0, rateLimited: 0, others: new Map() }))
  for (const request of requests) {
    const tally = tallies[request.line]
    if (!tally || request.retried) continue
    tally.sent++
    if (wasHandled(request, setup)) {
      tally.handled++
      continue
    }
    if (statusOf(request) === TOO_MANY_REQUESTS && !failureOf(request)) tally.rateLimited++
    const key = `${request.ending} ${describeStatus(request)}`
    const other = tally.others.get(key) ?? { example: request, count: 0 }
    tally.others.set(key, other)
    other.count++
  }
  return tallies.flatMap(({ sent, handled, rateLimited, others }, line) => {
    const route = routeNames([line], setup)
    const sessionLine = line - (setup.requests.length - setup.sessions.length)
    const kind = setup.sessions[sessionLine]?.kind
    // A path that never gave a session is reported by `inconclusiveSessionReasons`.
    if (kind && !sessions?.some((session) => session.line === sessionLine)) return []
    if (sent === 0) return `No request went to ${route}. Raise --rate.`
    if (rateLimited > sent * MAX_RATE_LIMITED_SHARE) {
      return `A rate limit turned away ${rateLimited} of ${sent} requests to ${route}. Lower --rate.`
    }
    const { undisturbedOk = 0, undisturbedFailed = 0 } = counts.routes[line] ?? {}
    const [commonest] = [...others.values()].sort((a, b) => b.count - a.count)
    if (!commonest || (handled >= sent * MIN_HANDLED_SHARE && undisturbedFailed <= undisturbedOk)) return []
    const { example } = commonest
    const [outcome, advice] =
      kind && example.unexpected ? [`got ${example.status} and no session`, ''] : explain(example, setup)
    return `${commonest.count} of ${sent} requests to ${route} ${outcome}, so that route is untested. ${kind ? `Check --${kind} and --header, or lower --sessions.` : advice}`
  })
}

function wasHandled(request: RequestFacts, { expect }: Setup): boolean {
  const status = statusOf(request)
  return !failureOf(request) && (status < 300 || HANDLED_REDIRECTS.includes(status) || expect.statuses.includes(status))
}

function explain(request: RequestFacts, { requestTimeout, protocol }: Setup): [outcome: string, advice: string] {
  const check = `Check ${PROTOCOLS[protocol].requestFlag}, --header and --body`
  if (request.ending === 'timeout') {
    return [`timed out after ${formatDuration(requestTimeout)}`, 'Raise --timeout, or lower --rate.']
  }
  if (request.ending !== 'answered') return [`got no whole response (${request.ending})`, `${check}.`]
  const got = `got ${describeStatus(request)}`
  const status = statusOf(request)
  if (request.grpcStatus === GRPC_UNIMPLEMENTED)
    return [got, `Name a method that the service has, with ${PROTOCOLS[protocol].requestFlag}.`]
  if (status >= 500) return [got, `${check}, or lower --rate.`]
  if (request.unexpected === 'status') return [`${got}, which --expect does not name`, `${check}, and --expect.`]
  if (request.unexpected) return [`${got} without the text of --expect`, `${check}, and --expect.`]
  return [got, `${check}. If that is the handler's own answer, add --expect ${status}.`]
}
