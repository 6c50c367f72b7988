import { performance } from 'node:perf_hooks'
import { setImmediate as nextTurn, setTimeout as sleep } from 'node:timers/promises'
import { within } from '../common/wait.js'
import type { Budget, Deadlines } from './budget.js'
import type { Events } from './events.js'
import type { Log } from './log.js'
import type { Member } from './members.js'
import type { ReportBuilder } from './report-builder.js'
import type { TrafficMonitor } from './traffic.js'

/** The stop's only source of time. Tests pass a clock that runs through a whole budget in an instant. */
export interface StopClock {
  /** Returns the milliseconds since an arbitrary moment. */
  now(): number
  sleep(ms: number): Promise<unknown>
  /** Lets the event loop handle the I/O that is waiting. */
  nextTurn(): Promise<unknown>
  within: typeof within
}

export const systemClock: StopClock = { now: () => performance.now(), sleep, nextTurn, within }

/** Everything that a service hands to its `StopSequence`. */
export interface StopPlan {
  clock: StopClock
  reason: string
  budget: Budget
  /** These are the budget's deadlines, or shorter ones after an uncaught error. */
  deadlines: Deadlines
  shouldDrain: boolean
  /** Resolves when start-up is over. It is undefined if start-up was over before the stop. */
  startUp: Promise<void> | undefined
  /** The list is not a copy, so a member that joins during the stop takes part in the remaining phases. */
  members: readonly Member[]
  /** The member behind `life.track`, which any phase may add work to. */
  tracked: Member
  traffic: TrafficMonitor
  /** Aborts `life.stopping`. */
  stopWork(): void
  /** Aborts `life.aborting`. */
  abortWork(): void
  /** Is called just before the close phase, which includes any member that this call adds. */
  beforeClose(): void
  /** Is called after the last close step, and before the report is made. */
  afterClose(timeLeftMs: number): Promise<void>
  /** Chooses the exit code. `clean` says that nothing was lost and nothing failed. */
  exitCode(clean: boolean): number
  reportBuilder: ReportBuilder
  log: Log
  events: Events
}
