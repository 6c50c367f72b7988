import { performance } from 'node:perf_hooks'
import { setImmediate as nextTurn, setTimeout as sleep } from 'node:timers/promises'
import { within } from '../common/wait.js'

/** All that the stop knows of time. Tests give it one that runs a whole budget in an instant. */
export interface Clock {
  /** Milliseconds from an arbitrary moment. */
  now(): number
  sleep(ms: number): Promise<unknown>
  /** Lets the event loop handle the I/O that is waiting. */
  nextTurn(): Promise<unknown>
  within: typeof within
}

export const systemClock: Clock = { now: () => performance.now(), sleep, nextTurn, within }
