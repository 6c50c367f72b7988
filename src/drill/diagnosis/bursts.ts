import type { RequestFacts } from '../timeline.js'

/** Outcomes at their usual rate reach this log-likelihood ratio in fewer than one in 1,000 stops. */
const MIN_BURST_SCORE = 12
/** If a route's bad outcomes always come in bursts, a burst in a stop must score this many times as high. */
const USUAL_CLUSTER_FACTOR = 2

interface Classifier {
  /** Names the bad outcome of a request, if it had one. */
  outcomeOf(request: RequestFacts): string | undefined
  /** Says whether the request was made during a stop. Undefined leaves the request out. */
  placeOf(request: RequestFacts): 'usual' | 'stop' | undefined
}

interface Cluster {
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
class Detector {
  readonly clusters: Cluster[] = []
  usualCount = 0
  usualPeak = 0
  readonly #open = { usual: new Map<number, Cluster>(), stop: new Map<number, Cluster>() }

  add({ replica, endedAt }: RequestFacts, place: 'usual' | 'stop', isHit: boolean, usualTotal: number): void {
    const open = this.#open[place]
    const cluster = open.get(replica) ?? (isHit && { replica, from: endedAt, to: endedAt, score: 0, peak: 0 })
    if (!cluster) return
    const rate = (this.usualCount + 1) / (usualTotal + 2)
    cluster.score += Math.log(isHit ? (1 + rate) / 2 / rate : 1 / 2)
    if (cluster.score > cluster.peak) {
      if (place === 'usual') this.usualPeak = Math.max(this.usualPeak, cluster.score)
      else if (cluster.peak <= MIN_BURST_SCORE && cluster.score > MIN_BURST_SCORE) this.clusters.push(cluster)
      cluster.peak = cluster.score
      cluster.to = endedAt
    }
    if (cluster.score > 0) open.set(replica, cluster)
    else open.delete(replica)
  }
}

/**
 * Gives a test of whether a request is part of a burst in a stop: a stretch in which one replica gave a bad outcome
 * far more densely than the route does otherwise. A comparison of whole phases would average a short burst away.
 */
export function findBursts(
  requests: Iterable<RequestFacts>,
  { outcomeOf, placeOf }: Classifier,
): (request: RequestFacts) => boolean {
  const routes: { usualTotal: number; detectors: Map<string, Detector> }[] = []
  for (const request of requests) {
    const route = routes[request.line] ?? { usualTotal: 0, detectors: new Map<string, Detector>() }
    routes[request.line] = route
    const isUsual = placeOf(request) === 'usual'
    if (isUsual) route.usualTotal++
    const outcome = outcomeOf(request)
    if (outcome === undefined) continue
    const detector = route.detectors.get(outcome) ?? new Detector()
    route.detectors.set(outcome, detector)
    if (isUsual) detector.usualCount++
  }
  if (routes.every(({ detectors }) => detectors.size === 0)) return () => false

  for (const request of requests) {
    const route = routes[request.line]
    const place = placeOf(request)
    if (!route || !place) continue
    const outcome = outcomeOf(request)
    for (const [name, detector] of route.detectors) detector.add(request, place, name === outcome, route.usualTotal)
  }
  return (request) => {
    const detector = routes[request.line]?.detectors.get(outcomeOf(request) ?? '')
    if (!detector || placeOf(request) !== 'stop') return false
    return detector.clusters.some(
      ({ replica, from, to, peak }) =>
        replica === request.replica &&
        request.endedAt >= from &&
        request.endedAt <= to &&
        peak > detector.usualPeak * USUAL_CLUSTER_FACTOR,
    )
  }
}
