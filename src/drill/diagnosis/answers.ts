import { describeStatus, failureOf, statusOf, TOO_MANY_REQUESTS } from '../outcomes.js'
import type { Setup } from '../result.js'
import type { DrillTimeline, RequestFacts } from '../timeline.js'
import { failsMoreOften } from './baseline.js'
import { findBursts } from './bursts.js'
import type { RequestCounts } from './request-counts.js'

/** A body may be this much shorter than usual without having been cut, as when a number in it has fewer digits. */
const MAX_JITTER_BYTES = 8
/** The last part of a live drill's load, when the deploy is long over, has this length. */
const AFTER_DEPLOY_MS = 1000
const NO_CONTENT = 204

/**
 * Counts the answers of one route that are not failures in themselves, by form: the status, and an empty or cut body.
 */
class RouteAnswers {
  readonly usual = { total: 0, forms: new Map<string, number>() }
  readonly stop = { total: 0, forms: new Map<string, number>() }
  readonly usualStatuses = new Set<string>()
  shortestBody = Infinity
  longestBody = 0

  /** Whether a body is shorter than any that the route gives outside a stop, allowing for how much its bodies vary. */
  isTooShort(bytes: number): boolean {
    const margin = Math.max(this.longestBody - this.shortestBody, Math.min(this.shortestBody / 2, MAX_JITTER_BYTES))
    return this.longestBody > 0 && bytes < this.shortestBody - margin
  }
}

/**
 * Marks the answers that a stop caused: a status, or an empty or cut body, that the route does not give
 * otherwise. Replicas that are not being stopped show what is usual, so an answer that changes with time is no loss.
 */
export function markUnexpectedAnswers(timeline: DrillTimeline, setup: Setup, counts: RequestCounts): DrillTimeline {
  if (setup.mode === 'crash' || setup.target.kind === 'worker') return timeline
  const { requests, load } = timeline
  const routes = setup.requests.map(() => new RouteAnswers())
  const routeOf = ({ line }: RequestFacts) => routes[line] as RouteAnswers

  function periodOf(request: RequestFacts): 'usual' | 'stop' | undefined {
    if (failureOf(request)) return undefined
    // A live drill has no other replica to compare with. A 429 that outlasts the deploy was not caused by the deploy.
    const isLimited =
      setup.mode === 'live' && statusOf(request) === TOO_MANY_REQUESTS && request.sentAt > load.ended - AFTER_DEPLOY_MS
    return isLimited || counts.isUndisturbed(request) ? 'usual' : 'stop'
  }

  function hasBadBody(request: RequestFacts): boolean {
    const { bodyBytes, document, status } = request
    if (bodyBytes === undefined || statusOf(request) >= 300 || status === NO_CONTENT) return false
    if (bodyBytes === 0) return true
    if (document) return document === 'cut'
    // A live deploy brings a new version, whose text may well be shorter.
    return setup.mode !== 'live' && routeOf(request).isTooShort(bodyBytes)
  }

  function formOf(request: RequestFacts): string {
    const status = describeStatus(request)
    return hasBadBody(request) ? `${status} ${request.bodyBytes === 0 ? 'empty' : 'cut'}` : status
  }

  for (const request of requests) {
    if (periodOf(request) !== 'usual') continue
    const route = routeOf(request)
    route.usualStatuses.add(describeStatus(request))
    if (!request.bodyBytes || statusOf(request) >= 300) continue
    route.shortestBody = Math.min(route.shortestBody, request.bodyBytes)
    route.longestBody = Math.max(route.longestBody, request.bodyBytes)
  }
  for (const request of requests) {
    const period = periodOf(request)
    if (!period) continue
    const sample = routeOf(request)[period]
    const form = formOf(request)
    sample.total++
    sample.forms.set(form, (sample.forms.get(form) ?? 0) + 1)
  }
  if (routes.every(({ usual, stop }) => new Set([...usual.forms.keys(), ...stop.forms.keys()]).size <= 1))
    return timeline

  /** Names the part of an answer that would count as a loss if the stop caused it. */
  function suspectPart(request: RequestFacts): RequestFacts['unexpected'] {
    const status = statusOf(request)
    const isUsual = routeOf(request).usualStatuses.has(describeStatus(request))
    const isExpected = setup.expect.statuses.includes(status)
    // A rate limit gives 429 in bursts with no stop. Frequent 429s make the drill inconclusive instead.
    if (!isExpected && (!isUsual || (status >= 300 && status !== TOO_MANY_REQUESTS))) return 'status'
    return isUsual && hasBadBody(request) ? 'body' : undefined
  }

  const outcomeOf = (request: RequestFacts) => (periodOf(request) && suspectPart(request) ? formOf(request) : undefined)
  const isInBurst = findBursts(requests, { periodOf, outcomeOf })

  function isCausedByStop(request: RequestFacts): boolean {
    const { usual, stop } = routeOf(request)
    const form = formOf(request)
    if (usual.total === 0) return false
    if (usual.forms.has(form)) return isInBurst(request)
    // A route with several answers may have a rare one, which falls into a stop by chance.
    if (usual.forms.size === 1) return true
    return isInBurst(request) || failsMoreOften([stop.forms.get(form) ?? 0, stop.total], [0, usual.total])
  }

  function* marked(): Generator<RequestFacts> {
    for (const request of requests) {
      const unexpected = periodOf(request) === 'stop' && suspectPart(request)
      yield unexpected && isCausedByStop(request) ? { ...request, unexpected } : request
    }
  }
  return { ...timeline, requests: { [Symbol.iterator]: marked } }
}
