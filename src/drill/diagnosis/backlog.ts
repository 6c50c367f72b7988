import type { RequestFacts } from '../timeline.js'

/** Requests are grouped into slots of this length by the time of sending, which bounds the memory. */
const SLOT_MS = 10

/** The thresholds that tell a backlog from a route that is merely slow, or that pauses once. */
interface BacklogThresholds {
  /** Even the quickest answers must have slowed down by this much. */
  readonly minGrowthMs: number
  /** The latency must have grown in at least this many steps. */
  readonly minSteps: number
  /** At least this many of the latest requests must all have been that slow. */
  readonly minWaiting: number
}

export interface RouteBacklog {
  /** The route, as an index into the setup's `requests`. */
  readonly line: number
  readonly growthMs: number
  /** The route's throughput over all replicas. */
  readonly answersPerSecond: number
}

interface TimeSlot {
  quickest: number
  count: number
}

class RouteLatencies {
  answers = 0
  firstSent = Infinity
  lastAnswered = 0
  /** The slots, keyed by the queue that the requests wait in, and then by the time of sending. */
  readonly slots = new Map<string, Map<number, TimeSlot>>()

  add({ replica, reused, sentAt, endedAt }: RequestFacts, answered: boolean): void {
    const latency = answered ? endedAt - sentAt : Infinity
    this.#addToQueue(`${replica}`, Math.floor(sentAt / SLOT_MS), latency)
    // A busy server may answer its open connections quickly, which would hide the wait of connections that it has yet
    // to accept. New connections are few, and a whole backlog may form within one burst of them, so each new connection
    // has a slot of its own.
    if (!reused) this.#addToQueue(`${replica} accept`, sentAt, latency)
    this.firstSent = Math.min(this.firstSent, sentAt)
    if (!answered) return
    this.answers++
    this.lastAnswered = Math.max(this.lastAnswered, endedAt)
  }

  #addToQueue(queue: string, time: number, latency: number): void {
    const slots = this.slots.get(queue) ?? new Map<number, TimeSlot>()
    const slot = slots.get(time) ?? { quickest: Infinity, count: 0 }
    this.slots.set(queue, slots.set(time, slot))
    slot.count++
    slot.quickest = Math.min(slot.quickest, latency)
  }
}

/**
 * Finds a route that gets more requests than a replica can serve: its latency climbs step by step, and never comes down
 * again. Of several such routes, the one with the least throughput is returned. What became of a request after
 * `disturbedAt` is left out, since a stop may be the cause.
 */
export function findBacklog(
  requests: Iterable<RequestFacts>,
  thresholds: BacklogThresholds,
  disturbedAt: (request: RequestFacts) => number = () => Infinity,
): RouteBacklog | undefined {
  const routes = new Map<number, RouteLatencies>()
  for (const request of requests) {
    const { sentAt, endedAt, ending } = request
    const until = disturbedAt(request)
    const answered = endedAt < until && ending === 'answered'
    // The longer a queue is, the fewer of its requests end before the stop. So a request that had already waited long
    // at the stop counts too.
    const leftWaiting = endedAt < until ? ending === 'timeout' : until - sentAt >= thresholds.minGrowthMs
    if (!answered && !leftWaiting) continue
    const route = routes.get(request.line) ?? new RouteLatencies()
    routes.set(request.line, route)
    route.add(request, answered)
  }
  const backlogs = [...routes].map(([line, { slots, answers, firstSent, lastAnswered }]) => ({
    line,
    growthMs: Math.max(...[...slots.values()].map((ofQueue) => growthOf(ofQueue, thresholds))),
    answersPerSecond: (answers * 1000) / (lastAnswered - firstSent),
  }))
  return backlogs.filter(({ growthMs }) => growthMs > 0).sort((a, b) => a.answersPerSecond - b.answersPerSecond)[0]
}

/** Returns how far the least latency in one queue climbed, or 0 if the climb shows no backlog. */
function growthOf(
  slotsByTime: Map<number, TimeSlot>,
  { minGrowthMs, minSteps, minWaiting }: BacklogThresholds,
): number {
  const slots = [...slotsByTime].sort(([a], [b]) => a - b).map(([, slot]) => slot)
  // Read from the end, each level is the least latency of all the requests from some moment on.
  const levels: number[] = []
  let least = Infinity
  let waiting = 0
  for (const { quickest, count } of slots.toReversed()) {
    least = Math.min(least, quickest)
    waiting += count
    if (waiting >= minWaiting && least < (levels.at(-1) ?? Infinity)) levels.push(least)
  }
  const [highest = 0] = levels
  const growth = highest - least
  const steps = levels.slice(1).map((level, index) => (levels[index] as number) - level)
  const isGradual = steps.length >= minSteps && steps.every((step) => step <= growth * 0.75)
  // The first requests meet no queue. If latency merely varies, the first requests are as slow as any others.
  const beganQuick = slots.slice(0, 2).every(({ quickest }) => quickest < highest / 2)
  return growth >= minGrowthMs && isGradual && beganQuick ? growth : 0
}
