import { formatDuration } from '../common/duration.js'
import type { Log } from '../lifecycle/log.js'
import type { LoopSchedule } from './loop.js'

/** The wall clock counts as set if its progress differs from the monotonic clock's by this much. */
const MIN_JUMP_MS = 1000
/**
 * A tick that a jump of the clock makes later than this is skipped, so that the tick can still run on time if the clock
 * is set back again.
 */
const MAX_LATE_MS = 3_600_000
/** This many ticks cover more than an hour of a schedule that fires every second. */
const MAX_REMEMBERED_TICKS = 4096

/** A schedule that follows the wall clock when that clock is set, and skips the ticks that have already run. */
export class CronSchedule implements LoopSchedule {
  readonly #name: string
  readonly #tickAfter: (time: number) => number | undefined
  /** Holds the times of the ticks that have run, with the oldest first. */
  readonly #ran = new Set<number>()
  /** The tick that was next before any jump. It is still owed if a clock that was set back returns. */
  #planned: number | undefined
  #lastReading = readClocks()

  constructor(name: string, tickAfter: (time: number) => number | undefined) {
    this.#name = name
    this.#tickAfter = tickAfter
  }

  now(): number {
    return Date.now()
  }

  next(last: number | undefined): number | undefined {
    if (last !== undefined) this.#ran.add(last)
    for (const oldest of this.#ran) {
      if (this.#ran.size <= MAX_REMEMBERED_TICKS) break
      this.#ran.delete(oldest)
    }
    this.#lastReading = readClocks()
    this.#planned = this.#newTickAfter(this.#lastReading.wall)
    return this.#planned
  }

  /**
   * Returns the latest tick up to `time`, unless that tick is too late to run. Ticks may be many, so the search is
   * binary.
   */
  recentTick(time: number): number | undefined {
    const hasTickAfter = (start: number) => (this.#tickAfter(start) ?? Number.POSITIVE_INFINITY) <= time
    let [early, late] = [time - MAX_LATE_MS, time]
    if (!hasTickAfter(early)) return undefined
    while (late - early > 1) {
      const middle = Math.floor((early + late) / 2)
      if (hasTickAfter(middle)) early = middle
      else late = middle
    }
    return this.#tickAfter(early)
  }

  revise(due: number, log: Log): number {
    const before = this.#lastReading
    this.#lastReading = readClocks()
    const { wall, monotonic } = this.#lastReading
    const slept = monotonic - before.monotonic
    const jump = Math.round(wall - before.wall - slept)
    if (Math.abs(jump) < MIN_JUMP_MS) return due
    const step = `${formatDuration(Math.abs(jump))} ${jump > 0 ? 'forward' : 'back'}`
    log.warn(`${this.#name}: the clock jumped ${step}, and the schedule follows it`, { component: this.#name, jump })
    const planned = this.#planned ?? due
    if (planned <= wall && wall - planned <= MAX_LATE_MS) return planned
    // The jump may have come at the start of the sleep, and a tick may have passed since.
    return this.#newTickAfter(wall - slept) ?? due
  }

  #newTickAfter(time: number): number | undefined {
    let tick = this.#tickAfter(time)
    while (tick !== undefined && this.#ran.has(tick)) tick = this.#tickAfter(tick)
    return tick
  }
}

function readClocks(): { wall: number; monotonic: number } {
  return { wall: Date.now(), monotonic: performance.now() }
}
