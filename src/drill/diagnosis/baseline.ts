import { failureOf, isServerError, noFailures } from '../outcomes.js'
import type { FailureKind, Setup } from '../result.js'
import type { DrillTimeline, RequestFacts } from '../timeline.js'
import { findBursts } from './bursts.js'
import type { RequestCounts } from './request-counts.js'

/**
 * When a request was made, in relation to its replica's life.
 * - `justReady`: in the replica's first moments in the router, whose failures would spoil the baseline.
 * - `baseline`: before anything was stopped, killed or deployed.
 * - `steady`: later, on a replica that was not being stopped.
 * - `disturbed`: ending after the replica's signal or crash, or after the deploy began.
 */
type RequestPhase = 'justReady' | 'baseline' | 'steady' | 'disturbed'

const MAX_JUST_READY_MS = 1000
/** Requests are not handled in the order sent, so a start-up failure can follow the first success by this much. */
const MAX_REORDERING_MS = 250
/** Two equal failure rates exceed this G statistic, in one direction, about once in 4,000 comparisons. */
const MIN_G_STATISTIC = 12

const PERIODS = { justReady: undefined, baseline: 'usual', steady: 'usual', disturbed: 'stop' } as const

interface Sample {
  /** Counts the requests that were not refused. A closed port says nothing about how often the handler fails. */
  reached: number
  readonly failures: Record<FailureKind, number>
}

/** Measures how often each route fails in each phase, and so which failures the service has even without a stop. */
export class Baseline {
  /** Whether the request failed amid far more such failures than the route has outside a stop. */
  readonly isInBurst: (request: RequestFacts) => boolean
  readonly #counts: RequestCounts
  readonly #loadBegan: number
  readonly #justReadyMs: number
  readonly #routes: Record<RequestPhase, Sample>[]

  constructor({ requests, load }: DrillTimeline, setup: Setup, counts: RequestCounts) {
    const empty = () => ({ reached: 0, failures: noFailures() })
    this.#counts = counts
    this.#loadBegan = load.began
    this.#justReadyMs = Math.min(MAX_JUST_READY_MS, setup.warmUp / 2)
    this.#routes = setup.requests.map(() => ({
      justReady: empty(),
      baseline: empty(),
      steady: empty(),
      disturbed: empty(),
    }))
    for (const request of requests) {
      const sample = this.#routes[request.line]?.[this.phaseOf(request)]
      if (!sample) continue
      const failure = failureOf(request)
      if (failure !== 'refused') sample.reached++
      if (failure) sample.failures[failure]++
    }
    this.isInBurst = findBursts(requests, {
      outcomeOf: failureOf,
      periodOf: (request) => PERIODS[this.phaseOf(request)],
    })
  }

  phaseOf(request: RequestFacts): RequestPhase {
    const { sentAt, line } = request
    const counts = this.#counts
    const undisturbed = counts.isUndisturbed(request)
    if (counts.isBroken(line)) return undisturbed ? 'baseline' : 'disturbed'
    const traffic = counts.traffic.get(request.replica)
    const neverWorkedYet =
      traffic?.failedUndisturbed[line] && sentAt < (traffic.firstSuccess[line] ?? Infinity) + MAX_REORDERING_MS
    if (neverWorkedYet && (undisturbed || isServerError(failureOf(request)))) return 'justReady'
    if (!undisturbed) return 'disturbed'
    if (traffic && sentAt < Math.max(traffic.replica.at.ready ?? 0, this.#loadBegan) + this.#justReadyMs)
      return 'justReady'
    return sentAt < counts.baselineEnd ? 'baseline' : 'steady'
  }

  /** Whether the baseline had this kind of failure on this route, and `phase` has no more of it than chance allows. */
  explains(line: number, phase: RequestPhase, kind: FailureKind): boolean {
    const route = this.#routes[line]
    if (!route || route.baseline.failures[kind] === 0) return false
    if (this.#counts.isBroken(line)) return true
    return !failsMoreOften(failureRate(route[phase], kind), failureRate(route.baseline, kind))
  }
}

type FailureRate = readonly [failed: number, sent: number]

function failureRate({ reached, failures }: Sample, kind: FailureKind): FailureRate {
  return [failures[kind], kind === 'refused' ? reached + failures.refused : reached]
}

/** Whether `sample` fails more often than `usual` beyond chance, by a one-sided G-test of two proportions. */
export function failsMoreOften(sample: FailureRate, usual: FailureRate): boolean {
  if (sample[0] / sample[1] <= usual[0] / usual[1]) return false
  const together = logLikelihood([sample[0] + usual[0], sample[1] + usual[1]])
  return 2 * (logLikelihood(sample) + logLikelihood(usual) - together) > MIN_G_STATISTIC
}

function logLikelihood([failed, sent]: FailureRate): number {
  const term = (count: number) => (count === 0 ? 0 : count * Math.log(count / sent))
  return term(failed) + term(sent - failed)
}
