import { Histogram } from '../diagnosis/histogram.js'
import { failureOf } from '../outcomes.js'
import type { DrillTimeline } from '../timeline.js'

/** The attempts that were sent in one interval. */
export interface Interval {
  readonly at: number
  readonly ok: number
  readonly failed: number
  readonly retried: number
  /** The median and the 99th percentile of the answered attempts' latency, in milliseconds. */
  readonly p50: number | undefined
  readonly p99: number | undefined
}

export interface Series {
  readonly from: number
  readonly to: number
  readonly step: number
  readonly intervals: readonly Interval[]
}

/** Rounds up to the next of 1, 2, 5, 10, 20, 50 and so on. */
export function roundUp(value: number): number {
  const power = 10 ** Math.floor(Math.log10(Math.max(value, 1)))
  return power * ([1, 2, 5].find((factor) => factor * power >= value) ?? 10)
}

/** Groups the requests into at most `limit` intervals. A deploy begins on the edge of an interval. */
export function seriesOf({ requests, replicas, load, deploy }: DrillTimeline, limit: number): Series {
  const end = replicas.reduce(
    (latest, { at }) => Math.max(latest, at.signalled === undefined ? 0 : (at.exited ?? 0)),
    load.ended,
  )
  // An interval should hold a few requests, or the plot shows only the rounding.
  const step = Math.max(100, roundUp((end - load.began) / (limit - 1)))
  const origin = deploy?.began ?? load.began
  const from = origin - Math.ceil((origin - load.began) / step) * step
  const tallies = Array.from({ length: Math.max(1, Math.ceil((end - from) / step)) }, () => ({
    counts: { ok: 0, failed: 0, retried: 0 },
    latencies: new Histogram(),
  }))

  for (const request of requests) {
    const tally = tallies[Math.max(0, Math.min(tallies.length - 1, Math.floor((request.sentAt - from) / step)))]
    if (!tally) continue
    if (request.retried) tally.counts.retried++
    else tally.counts[failureOf(request) ? 'failed' : 'ok']++
    if (request.ending === 'answered') tally.latencies.add(request.endedAt - request.sentAt)
  }

  const intervals = tallies.map(({ counts, latencies }, index) => {
    return { at: from + index * step, ...counts, p50: latencies.percentile(0.5), p99: latencies.percentile(0.99) }
  })
  return { from, to: from + tallies.length * step, step, intervals }
}
