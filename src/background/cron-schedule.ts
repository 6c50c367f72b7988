import { formatDuration } from '../common/duration.js'
import type { Log } from '../lifecycle/log.js'
import type { LoopSchedule } from './loop.js'

/** The wall clock has been set if it has moved this much more, or less, than the monotonic clock. */
const MIN_JUMP_MS = 1000
/** A tick that the clock has jumped further past is skipped, so that it can still run on time if the clock comes back. */
const MAX_LATE_MS = 3_600_000
/** This is over an hour of the most frequent schedule. */
const MAX_REMEMBERED_TICKS = 4096

/** Follows the wall clock wherever it is set, and passes over the ticks that have already run. */
export class CronSchedule implements LoopSchedule {
  readonly #name: string
  readonly #tickAfter: (time: number) => number | undefined
  /** The oldest comes first. */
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

  /** The latest tick up to `time`, unless it is too late to run. It is found by halving, since ticks may be many. */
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
