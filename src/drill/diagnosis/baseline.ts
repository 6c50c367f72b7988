import { failureOf, isServerError, noFailures } from '../outcomes.js'
import type { FailureKind, Setup } from '../result.js'
import type { RequestFacts, Timeline } from '../timeline.js'
import { findBursts } from './bursts.js'
import type { Census } from './census.js'

/**
 * When a request was made, in relation to its replica's life.
 * - `justReady`: in the replica's first moments in the router, whose failures would spoil the baseline.
 * - `baseline`: before anything was stopped, killed or deployed.
 * - `steady`: later, on a replica that was not being stopped.
 * - `disturbed`: ending after the replica's signal or crash, or after the deploy began.
 */
export type Phase = 'young' | 'baseline' | 'steady' | 'disturbed'

const LONGEST_YOUTH = 1000
/** Requests are not handled in the order sent, so a start-up failure can follow the first success by this much. */
const OVERTAKING = 250
/** Two equal failure rates exceed this G statistic, in one direction, about once in 4,000 comparisons. */
const BEYOND_CHANCE = 12

const PLACES = { young: undefined, baseline: 'usual', steady: 'usual', disturbed: 'stop' } as const

interface Sample {
  /** Counts the requests that were not refused. A closed port says nothing about how often the handler fails. */
  reached: number
  readonly failures: Record<FailureKind, number>
}

/** Measures how often each route fails in each phase, and so which failures the service has even without a stop. */
export class Baseline {
  /** Whether the request failed amid far more such failures than the route has outside a stop. */
  readonly isInBurst: (request: RequestFacts) => boolean
  readonly #census: Census
  readonly #loadBegan: number
  readonly #youth: number
  readonly #routes: Record<Phase, Sample>[]

  constructor({ requests, load }: Timeline, setup: Setup, census: Census) {
    const empty = () => ({ reached: 0, failures: noFailures() })
    this.#census = census
    this.#loadBegan = load.began
    this.#youth = Math.min(LONGEST_YOUTH, setup.warmUp / 2)
    this.#routes = setup.requests.map(() => ({
      young: empty(),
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
    this.isInBurst = findBursts(requests, { outcomeOf: failureOf, placeOf: (request) => PLACES[this.phaseOf(request)] })
  }

  phaseOf(request: RequestFacts): Phase {
    const { sentAt, line } = request
    const census = this.#census
    const undisturbed = census.isUndisturbed(request)
    if (census.isBroken(line)) return undisturbed ? 'baseline' : 'disturbed'
    const traffic = census.traffic.get(request.replica)
    const neverWorkedYet =
      traffic?.failedUndisturbed[line] && sentAt < (traffic.firstSuccess[line] ?? Infinity) + OVERTAKING
    if (neverWorkedYet && (undisturbed || isServerError(failureOf(request)))) return 'young'
    if (!undisturbed) return 'disturbed'
    if (traffic && sentAt < Math.max(traffic.replica.at.ready ?? 0, this.#loadBegan) + this.#youth) return 'young'
    return sentAt < census.baselineEnd ? 'baseline' : 'steady'
  }

  /** Whether the baseline had this kind of failure on this route, and `phase` has no more of it than chance allows. */
  explains(line: number, phase: Phase, kind: FailureKind): boolean {
    const route = this.#routes[line]
    if (!route || route.baseline.failures[kind] === 0) return false
    if (this.#census.isBroken(line)) return true
    return !failsMoreOften(outcomes(route[phase], kind), outcomes(route.baseline, kind))
  }
}

type Outcomes = readonly [failed: number, sent: number]

function outcomes({ reached, failures }: Sample, kind: FailureKind): Outcomes {
  return [failures[kind], kind === 'refused' ? reached + failures.refused : reached]
}

/** Whether `sample` fails more often than `usual` beyond chance, by a one-sided G-test of two proportions. */
export function failsMoreOften(sample: Outcomes, usual: Outcomes): boolean {
  if (sample[0] / sample[1] <= usual[0] / usual[1]) return false
  const together = logLikelihood([sample[0] + usual[0], sample[1] + usual[1]])
  return 2 * (logLikelihood(sample) + logLikelihood(usual) - together) > BEYOND_CHANCE
}

function logLikelihood([failed, sent]: Outcomes): number {
  const term = (count: number) => (count === 0 ? 0 : count * Math.log(count / sent))
  return term(failed) + term(sent - failed)
}
