import type { Budget } from './budget.js'
import type { Events } from './events.js'
import type { Log } from './log.js'
import type { Readiness } from './readiness.js'

/** The two signals and the countdown through which work learns of the stop. */
export interface StopSignals {
  /**
   * Aborts when the stop begins, and tells loops and pollers to take no new work. Requests are still served after that,
   * so do not pass this signal to the calls that a request makes.
   */
  readonly stopping: AbortSignal
  /** Aborts shortly before unfinished work is cut, and tells that work to give up. Pass it to outgoing calls. */
  readonly aborting: AbortSignal
  /**
   * Returns the milliseconds until `aborting` aborts, or `Infinity` before the stop. From the flush phase on, it
   * returns the time that the running step has left.
   */
  timeLeft(): number
}

/** The lifecycle as a component sees it. */
export interface ComponentContext extends StopSignals {
  readonly budget: Budget
  readonly log: Log
  /** Returns why the stop began, as in the report, or undefined before the stop. */
  reason(): string | undefined
  /** Runs the readiness checks. It never rejects. */
  readiness(): Promise<Readiness>
  /** A server calls this for each request other than a probe or a scrape. The drain lasts while the calls go on. */
  requestArrived(): void
  /** Returns how much work each component has in flight now, by the component's name. */
  countInFlight(): Record<string, number>
  /** Listens to the lifecycle's events. */
  readonly on: Events['on']
  /** Reports that the component cannot go on. The service then stops, and exits with code 1. */
  fail(error: unknown): void
}

/**
 * A part of a service that takes part in the stop, such as a server or a consumer. Every hook is optional. Each hook
 * that takes a context is called at most once, and the stop's hooks are called even if `start` never was. A hook that
 * throws or outlasts its deadline is named in the report, and the stop goes on.
 */
export interface Component {
  /** The component's name in logs and in the report. */
  readonly name: string
  /** True if a router sends requests to this component. Only a process with such a component drains. */
  readonly serves?: boolean
  /** Is called inside `life.add()`, for wiring that cannot wait for `start`. */
  attach?(context: ComponentContext): void
  /** Begins to take work. `life.start()` calls it in the order of addition, but never once the stop has begun. */
  start?(context: ComponentContext): unknown
  /** Is called just before `stopping` aborts. A worker takes no more work from here on, and a server keeps serving. */
  announce?(context: ComponentContext): void
  /** Is called after the drain, to end what would never end by itself, such as a stream. It may return a promise. */
  finish?(context: ComponentContext): unknown
  /** Stops accepting connections. It is called at the drain limit, or when the finish phase ends if that is sooner. */
  refuse?(context: ComponentContext): void
  /**
   * Returns one label for each piece of work in flight. The finish phase calls it every few milliseconds, and ends when
   * no component has any work. A generator keeps that cheap, since usually only the first label is read.
   */
  inFlight?(): Iterable<string>
  /** Is called just before `aborting` aborts, if any component still has work at the abort deadline. */
  abort?(context: ComponentContext): void
  /** Drops the work in flight. It is called if any component still has work when the finish phase runs out of time. */
  cut?(context: ComponentContext): void
  /** Sends what finished work has left to send, such as acknowledgements. All components flush at the same time. */
  flush?(context: ComponentContext): unknown
  /** Releases resources. Components and `onClose` steps close one at a time, the last added first. */
  close?(context: ComponentContext): unknown
  /** Releases what had to outlive every `close`, such as a listener that answers liveness. */
  exit?(context: ComponentContext): unknown
  /**
   * Returns one label for each piece of work that was lost other than by being cut. Any label makes the exit code 1.
   * Without this hook, all work that was told to abort counts as lost. A consumer that hands aborted work back to its
   * queue returns no label for it.
   */
  lost?(): Iterable<string>
  /** Returns counts that the report shows under the component's name. */
  stats?(): Record<string, number>
}
