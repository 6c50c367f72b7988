import type { Duration } from '../common/duration.js'
import type { Budget, BudgetOptions } from './budget.js'
import type { Component, StopSignals } from './component.js'
import type { LifecycleEvents } from './events.js'
import type { Logger } from './log.js'
import type { ReadinessCheck } from './readiness.js'
import type { Report } from './report.js'

/** The options of `createLifecycle`. */
export interface LifecycleOptions extends BudgetOptions {
  /** A pino- or console-shaped logger, or false for none. Default: stderr, as text in a terminal and JSON elsewhere. */
  logger?: Logger | false | undefined
  /**
   * The signals that begin the stop. Default: `LAMEDUCK_SIGNALS`, else SIGTERM and SIGINT.
   * False leaves signals, uncaught errors and the exit alone, for tests.
   */
  signals?: boolean | readonly NodeJS.Signals[] | undefined
}

/** What `life.track` takes: a promise, or a function that is called at once. */
export type Work<Result> = PromiseLike<Result> | (() => Result | PromiseLike<Result>)

/** Starts and stops a service. `createLifecycle()` returns it. */
export interface Lifecycle extends StopSignals {
  /** True from `start()` to the signal, unless `setReady` has switched it off. Probes also run `readyWhen` checks. */
  readonly ready: boolean
  /** The grace period in force, and the deadlines that derive from it. */
  readonly budget: Budget
  /** Adds a component, and returns it. A component that is added after `start()` starts at once. */
  add<Added extends Component>(component: Added): Added
  /** Adds a step to the close phase. Steps run one at a time, the last added first. */
  onClose(name: string, close: () => unknown): void
  /** Adds a step that runs after the report has been logged, to flush logs and exporters. The last added runs first. */
  onExit(name: string, flush: () => unknown): void
  /** Holds the stop until the work has settled, and settles as the work does. */
  track<Result>(work: Work<Result>): Promise<Result>
  /** Holds the stop until the work has settled, and settles as the work does. `name` labels it in the report. */
  track<Result>(name: string, work: Work<Result>): Promise<Result>
  /** Makes readiness depend on a check, which runs at each probe. `timeout` defaults to 800 ms. */
  readyWhen(name: string, check: ReadinessCheck, options?: { timeout?: Duration }): void
  /** Switches readiness off or back on. Requests are served either way. */
  setReady(ready: boolean): void
  /** Listens to an event of the lifecycle, and returns a function that removes the listener. */
  on<Name extends keyof LifecycleEvents>(name: Name, listener: (event: LifecycleEvents[Name]) => unknown): () => void
  /** Ends start-up: starts the components in order, then turns ready. Once the stop has begun, it does neither. */
  start(): Promise<void>
  /**
   * Begins the stop unless it has begun, and resolves to its report. The process then exits, unless `signals` is false.
   */
  shutdown(reason?: string): Promise<Report>
}
