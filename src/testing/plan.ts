import { LameduckError } from '../common/errors.js'

/** This code means that the trials could not run as planned, which says nothing about whether the job resumes. */
export const NOT_PROVED = 'LAMEDUCK_NOT_PROVED'

/** 'crash before', 'crash after' and 'stop after' each happen at one chosen point. */
export type Interruption = 'crash before' | 'crash after' | 'stop after' | 'crash at end' | 'stop always' | 'none'

const DESCRIPTIONS: Record<Interruption, (point: string) => string> = {
  'crash before': (point) => `a crash just before the commit of ${point}`,
  'crash after': (point) => `a crash just after ${point}`,
  'stop after': (point) => `a stop at ${point}`,
  'crash at end': () => 'a crash just before the job is marked done',
  'stop always': () => 'a stop at every checkpoint and step',
  none: () => 'no interruption',
}

/**
 * Where one trial is interrupted. A point is the commit of a checkpoint or a step. Points are counted and not matched by
 * name, because cursors and names may hold ids that differ from trial to trial.
 */
export class TrialPlan {
  /** The number of points that the trial has reached, over all its runs. */
  points = 0
  /** The number of points that the uninterrupted trial reached. */
  readonly expectedPoints: number
  readonly #interruption: Interruption
  readonly #position: number | undefined
  #label: string | undefined
  #hasReturned = false

  constructor(interruption: Interruption, expectedPoints = 0, position?: number) {
    this.#interruption = interruption
    this.expectedPoints = expectedPoints
    this.#position = position
  }

  /** Counts a point, and returns the interruption that happens there. */
  reach(label: string): Interruption {
    if (++this.points !== this.#position) return this.#interruption === 'stop always' ? 'stop always' : 'none'
    this.#label = label
    return this.#interruption
  }

  /** Returns whether the process crashes now that the handler has returned. */
  reachEnd(): boolean {
    const isFirst = !this.#hasReturned
    this.#hasReturned = true
    return isFirst && this.#interruption === 'crash at end'
  }

  get wasMissed(): boolean {
    return this.#position !== undefined && this.#label === undefined
  }

  get description(): string {
    return DESCRIPTIONS[this.#interruption](`${this.#label} (point ${this.#position} of ${this.expectedPoints})`)
  }

  failure(problem: string, cause?: unknown): LameduckError {
    const options = cause === undefined ? undefined : { cause }
    if (this.wasMissed) {
      const message = `A trial never reached point ${this.#position} of ${this.expectedPoints}: ${problem}`
      return new LameduckError(NOT_PROVED, `${message}\nHave setUp give every trial the same state.`, options)
    }
    return this.#interruption === 'none'
      ? new LameduckError(NOT_PROVED, `The job fails with no interruption: ${problem}`, options)
      : new LameduckError(
          'LAMEDUCK_DOES_NOT_RESUME',
          `The job does not resume after ${this.description}: ${problem}`,
          options,
        )
  }
}

/** The simplest plans come first, so that a failure names a single point if one point is enough to cause it. */
export function* plansFor(points: number): Iterable<TrialPlan> {
  for (let position = 1; position <= points; position++) {
    for (const each of ['crash before', 'crash after', 'stop after'] as const)
      yield new TrialPlan(each, points, position)
  }
  yield new TrialPlan('crash at end', points)
  yield new TrialPlan('stop always', points)
}
