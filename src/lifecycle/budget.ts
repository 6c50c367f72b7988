import { type Duration, formatDuration, MAX_TIMER_MS, parseDuration } from '../common/duration.js'
import { invalidOption } from '../common/errors.js'
import type { Log } from './log.js'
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

/** The deadlines of a stop, in milliseconds from the signal. */
export interface Deadlines {
  /** When work that is still in flight is told to abort. */
  readonly abort: number
  /** When the finish phase ends, and work that is still in flight is cut. */
  readonly finish: number
  /** When the flush phase ends. */
  readonly flush: number
  /** When the close phase ends. */
  readonly close: number
  /** When the process exits, whatever is left to do. The rest of the grace period is a safety margin. */
  readonly exit: number
}

/** The time that a stop may take, and how its phases share that time. All times are in milliseconds. */
export interface Budget {
  /** The time from the signal to SIGKILL. */
  readonly gracePeriod: number
  /** Where `gracePeriod` came from: the option, the variable, or a default. */
  readonly source: string
  /** The shortest time that the drain lasts. */
  readonly drainDelay: number
  /** The longest time that the drain lasts. */
  readonly drainLimit: number
  readonly deadlines: Deadlines
}

const VARIABLES = {
  gracePeriod: 'LAMEDUCK_GRACE_PERIOD',
  drainDelay: 'LAMEDUCK_DRAIN_DELAY',
  drainLimit: 'LAMEDUCK_DRAIN_LIMIT',
} as const

const DEFAULTS_MS = { gracePeriod: 10_000, drainDelay: 1000 }
const MIN_GRACE_PERIOD_MS = 100
const MAX_RESERVE_MS = 10_000
const CRASH_GRACE_PERIOD_MS = 5000

/** Work gets the whole grace period except for a reserve, which the later phases and the safety margin share. */
function deadlinesFor(gracePeriod: number): Deadlines {
  const reserve = Math.min(gracePeriod / 4, MAX_RESERVE_MS)
  const leaving = (share: number) => Math.round(gracePeriod - reserve * share)
  return { abort: leaving(1), finish: leaving(0.8), flush: leaving(0.6), close: leaving(0.3), exit: leaving(0.2) }
}

/** After an uncaught error the process is in an unknown state, so it gets little time. */
export function crashDeadlines(budget: Budget): Deadlines {
  return deadlinesFor(Math.min(budget.gracePeriod, CRASH_GRACE_PERIOD_MS))
}

/** Takes each value from its option, else from its variable, else from the platform. Throws if they do not fit. */
export function resolveBudget(options: BudgetOptions, env: Environment): Budget {
  const platforms = detectPlatforms(env)
  // A platform that sends SIGKILL at once is ignored, because a stop with another cause still needs a budget.
  const [shortest] = platforms
    .map((name) => gracePeriodOn(name, env))
    .filter(({ ms }) => ms >= MIN_GRACE_PERIOD_MS)
    .sort((a, b) => a.ms - b.ms)
  const grace = readSetting('gracePeriod', options, env) ??
    shortest ?? { ms: DEFAULTS_MS.gracePeriod, source: 'default' }
  if (grace.ms < MIN_GRACE_PERIOD_MS || grace.ms > MAX_TIMER_MS) {
    throw invalidOption(
      `${grace.source} is ${formatDuration(grace.ms)}, but must be between ${MIN_GRACE_PERIOD_MS}ms and 24d. ` +
        'A number counts milliseconds; for seconds write a unit, such as 30s.',
    )
  }

  const deadlines = deadlinesFor(grace.ms)
  const delay = readSetting('drainDelay', options, env)
  const limit = readSetting('drainLimit', options, env)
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
  const usualDelay = Math.max(DEFAULTS_MS.drainDelay, ...platforms.map((name) => PLATFORMS[name].drainDelay))
  const drainDelay = delay?.ms ?? Math.min(usualDelay, Math.round(grace.ms / 3), drainLimit)
  return { gracePeriod: grace.ms, source: grace.source, drainDelay, drainLimit, deadlines }
}

/** Logs the budget in force, so that an operator can compare it with the platform's settings. */
export function logBudget({ gracePeriod, source, drainDelay, drainLimit }: Budget, env: Environment, log: Log): void {
  const fields = { gracePeriod, source, drainDelay, drainLimit }
  log.info(`starting: grace period ${formatDuration(gracePeriod)} (${source})`, fields)
  const warning = describeMissingGracePeriod(env)
  if (warning) log.warn(warning)
}

/** Returns a warning if a detected platform leaves no time at all between the signal and SIGKILL. */
export function describeMissingGracePeriod(env: Environment): string | undefined {
  const name = detectPlatforms(env).find((each) => gracePeriodOn(each, env).ms < MIN_GRACE_PERIOD_MS)
  if (!name) return undefined
  const { gracePeriodVariables = {} }: Platform = PLATFORMS[name]
  const [variable] = Object.keys(gracePeriodVariables)
  return `${name} will send SIGKILL right after the signal, so every deploy can lose work. Raise ${variable}.`
}

function readSetting(name: keyof BudgetOptions, options: BudgetOptions, env: Environment) {
  const source = options[name] === undefined ? VARIABLES[name] : name
  // An empty variable is how templates spell "unset".
  const value = source === name ? options[name] : env[source] || undefined
  return value === undefined ? undefined : { ms: parseDuration(value, source), source }
}
