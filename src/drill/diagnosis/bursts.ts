import type { RequestFacts } from '../timeline.js'

/** Outcomes at their usual rate reach this log-likelihood ratio in fewer than one in 1,000 stops. */
const MIN_BURST_SCORE = 12
/** If a route's bad outcomes always come in bursts, a burst in a stop must score this many times as high. */
const USUAL_BURST_FACTOR = 2

interface Classifier {
  /** Names the bad outcome of a request, if it had one. */
  outcomeOf(request: RequestFacts): string | undefined
  /** Says whether the request was made during a stop. Undefined leaves the request out. */
  periodOf(request: RequestFacts): 'usual' | 'stop' | undefined
}

interface Burst {
  readonly replica: number
  readonly from: number
  to: number
  score: number
  peak: number
}

/**
 * Detects bursts of one outcome on one route, with Page's CUSUM test. The test weighs the usual rate of the outcome
 * against a rate that is halfway between the usual rate and 100%.
 */
class BurstDetector {
  readonly bursts: Burst[] = []
  usualCount = 0
  usualPeak = 0
  readonly #open = { usual: new Map<number, Burst>(), stop: new Map<number, Burst>() }

  add({ replica, endedAt }: RequestFacts, period: 'usual' | 'stop', isHit: boolean, usualTotal: number): void {
    const open = this.#open[period]
    const burst = open.get(replica) ?? (isHit && { replica, from: endedAt, to: endedAt, score: 0, peak: 0 })
    if (!burst) return
    const rate = (this.usualCount + 1) / (usualTotal + 2)
    burst.score += Math.log(isHit ? (1 + rate) / 2 / rate : 1 / 2)
    if (burst.score > burst.peak) {
      if (period === 'usual') this.usualPeak = Math.max(this.usualPeak, burst.score)
      else if (burst.peak <= MIN_BURST_SCORE && burst.score > MIN_BURST_SCORE) this.bursts.push(burst)
      burst.peak = burst.score
      burst.to = endedAt
    }
    if (burst.score > 0) open.set(replica, burst)
    else open.delete(replica)
  }
}

/**
 * Returns a test of whether a request is part of a burst in a stop: a stretch in which one replica gave a bad outcome
 * far more densely than the route does otherwise. A comparison of whole phases would average a short burst away.
 */
export function findBursts(
  requests: Iterable<RequestFacts>,
  { outcomeOf, periodOf }: Classifier,
): (request: RequestFacts) => boolean {
  const routes: { usualTotal: number; detectors: Map<string, BurstDetector> }[] = []
  for (const request of requests) {
    const route = routes[request.line] ?? { usualTotal: 0, detectors: new Map<string, BurstDetector>() }
    routes[request.line] = route
    const isUsual = periodOf(request) === 'usual'
    if (isUsual) route.usualTotal++
    const outcome = outcomeOf(request)
    if (outcome === undefined) continue
    const detector = route.detectors.get(outcome) ?? new BurstDetector()
    route.detectors.set(outcome, detector)
    if (isUsual) detector.usualCount++
  }
  if (routes.every(({ detectors }) => detectors.size === 0)) return () => false

  for (const request of requests) {
    const route = routes[request.line]
    const period = periodOf(request)
    if (!route || !period) continue
    const outcome = outcomeOf(request)
    for (const [name, detector] of route.detectors) detector.add(request, period, name === outcome, route.usualTotal)
  }
  return (request) => {
    const detector = routes[request.line]?.detectors.get(outcomeOf(request) ?? '')
    if (!detector || periodOf(request) !== 'stop') return false
    return detector.bursts.some(
      ({ replica, from, to, peak }) =>
        replica === request.replica &&
        request.endedAt >= from &&
        request.endedAt <= to &&
        peak > detector.usualPeak * USUAL_BURST_FACTOR,
    )
  }
}
