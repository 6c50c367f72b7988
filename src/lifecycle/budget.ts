import { type Duration, formatDuration, MAX_TIMER_MS, parseDuration } from '../common/duration.js'
import { invalidOption } from '../common/errors.js'
import { detectPlatforms, type Environment, gracePeriodOn, PLATFORMS, type Platform } from './platforms.js'

export interface BudgetOptions {
  /**
   * The time from the signal to SIGKILL: the platform's grace period less any preStop hook.
   * Default: `LAMEDUCK_GRACE_PERIOD`, else the detected platform's, else 10 s.
   */
  gracePeriod?: Duration | undefined
  /**
   * The least time for which requests are still served after the signal.
   * Default: `LAMEDUCK_DRAIN_DELAY`, else 5 s on Kubernetes and ECS and 1 s elsewhere, at most a third of `gracePeriod`.
   */
  drainDelay?: Duration | undefined
  /**
   * When the drain ends even though requests keep arriving.
   * Default: `LAMEDUCK_DRAIN_LIMIT`, else half of `gracePeriod`, or `drainDelay` if that is longer.
   */
  drainLimit?: Duration | undefined
}

/** Milliseconds from the signal. */
export interface Deadlines {
  /** Work is told to abort. */
  readonly abort: number
  /** Work is cut. */
  readonly finish: number
  readonly flush: number
  readonly close: number
  /** The process exits, whatever is left. The rest of the grace period is the margin. */
  readonly exit: number
}

export interface Budget {
  readonly gracePeriod: number
  /** Where `gracePeriod` came from: the option, the variable, or a default. */
  readonly source: string
  readonly drainDelay: number
  readonly drainLimit: number
  readonly deadlines: Deadlines
}

const VARIABLES = {
  gracePeriod: 'LAMEDUCK_GRACE_PERIOD',
  drainDelay: 'LAMEDUCK_DRAIN_DELAY',
  drainLimit: 'LAMEDUCK_DRAIN_LIMIT',
} as const

const NO_PLATFORM = { gracePeriod: 10_000, drainDelay: 1000 }
const SHORTEST_GRACE_PERIOD = 100
const LONGEST_RESERVE = 10_000
const CRASH_GRACE_PERIOD = 5000

/** Work gets all but a reserve, which the later phases and the margin share. */
function deadlinesFor(gracePeriod: number): Deadlines {
  const reserve = Math.min(gracePeriod / 4, LONGEST_RESERVE)
  const leaving = (share: number) => Math.round(gracePeriod - reserve * share)
  return { abort: leaving(1), finish: leaving(0.8), flush: leaving(0.6), close: leaving(0.3), exit: leaving(0.2) }
}

/** After an uncaught error the process is in an unknown state, so it gets little time. */
export function crashDeadlines(budget: Budget): Deadlines {
  return deadlinesFor(Math.min(budget.gracePeriod, CRASH_GRACE_PERIOD))
}

export function resolveBudget(options: BudgetOptions, env: Environment): Budget {
  const platforms = detectPlatforms(env)
  // Where SIGKILL follows at once, no budget can help with a signal, and stops with other causes still need one.
  const [shortest] = platforms
    .map((name) => gracePeriodOn(name, env))
    .filter(({ ms }) => ms >= SHORTEST_GRACE_PERIOD)
    .sort((a, b) => a.ms - b.ms)
  const grace = setting('gracePeriod', options, env) ?? shortest ?? { ms: NO_PLATFORM.gracePeriod, source: 'default' }
  if (grace.ms < SHORTEST_GRACE_PERIOD || grace.ms > MAX_TIMER_MS) {
    throw invalidOption(
      `${grace.source} is ${formatDuration(grace.ms)}, but must be between ${SHORTEST_GRACE_PERIOD}ms and 24d. ` +
        'A number counts milliseconds; for seconds write a unit, such as 30s.',
    )
  }

  const deadlines = deadlinesFor(grace.ms)
  const delay = setting('drainDelay', options, env)
  const limit = setting('drainLimit', options, env)
  for (const drain of [delay, limit]) {
    if (!drain || drain.ms < deadlines.abort) continue
    throw invalidOption(
      `${drain.source} is ${formatDuration(drain.ms)}, which does not fit the grace period of ` +
        `${formatDuration(grace.ms)} (${grace.source}). Keep it below ${formatDuration(deadlines.abort)}, ` +
        "or raise both gracePeriod and the platform's own grace period.",
    )
  }
  if (delay && limit && delay.ms > limit.ms) {
    throw invalidOption(
      `${delay.source} is ${formatDuration(delay.ms)}, which is past ${limit.source} of ` +
        `${formatDuration(limit.ms)}. Lower the delay or raise the limit.`,
    )
  }

  const drainLimit = limit?.ms ?? Math.max(grace.ms / 2, delay?.ms ?? 0)
  const usualDelay = Math.max(NO_PLATFORM.drainDelay, ...platforms.map((name) => PLATFORMS[name].drainDelay))
  const drainDelay = delay?.ms ?? Math.min(usualDelay, Math.round(grace.ms / 3), drainLimit)
  return { gracePeriod: grace.ms, source: grace.source, drainDelay, drainLimit, deadlines }
}

/** A warning, if a detected platform leaves no time at all between the signal and SIGKILL. */
export function describeMissingGracePeriod(env: Environment): string | undefined {
  const name = detectPlatforms(env).find((each) => gracePeriodOn(each, env).ms < SHORTEST_GRACE_PERIOD)
  if (!name) return undefined
  const { gracePeriodVariables = {} }: Platform = PLATFORMS[name]
  const [variable] = Object.keys(gracePeriodVariables)
  return `${name} will send SIGKILL right after the signal, so every deploy can lose work. Raise ${variable}.`
}

function setting(name: keyof BudgetOptions, options: BudgetOptions, env: Environment) {
  const source = options[name] === undefined ? VARIABLES[name] : name
  // An empty variable is how templates spell "unset".
  const value = source === name ? options[name] : env[source] || undefined
  return value === undefined ? undefined : { ms: parseDuration(value, source), source }
}
