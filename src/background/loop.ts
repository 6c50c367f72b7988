import { causedBy, invalidOption, messageOf } from '../common/errors.js'
import { pause } from '../common/wait.js'
import type { Component, ComponentContext, StopSignals } from '../lifecycle/component.js'
import type { Log } from '../lifecycle/log.js'
import { signalsOf } from './stop-context.js'

export interface LoopSchedule {
  /** Returns the time in milliseconds, on the clock that the schedule follows. */
  now(): number
  /** Returns when the next run is due, given when the last run was due. Returns undefined if no run is left. */
  next(last: number | undefined): number | undefined
  /**
   * Is called after each sleep. Returns when the next run is due, which differs from `due` if the clock was set
   * meanwhile.
   */
  revise?(due: number, log: Log): number
}

/** The loop wakes at least this often, because the wall clock can be set during a sleep. */
const MAX_SLEEP_MS = 60_000

/**
 * The component behind `every` and `cron`. Runs never overlap, no run starts after the signal, and a run that throws
 * does not end the loop.
 */
export function loop(
  name: string,
  schedule: LoopSchedule,
  run: (signals: StopSignals, due: number) => unknown,
): Component {
  const counts = { runs: 0, failed: 0 }
  let running = false

  async function repeat(context: ComponentContext): Promise<void> {
    const { stopping, log } = context
    for (let due = schedule.next(undefined); due !== undefined; due = schedule.next(due)) {
      // The loop always pauses once, so that runs that are always late cannot starve the event loop.
      do {
        await pause(Math.min(Math.max(due - schedule.now(), 0), MAX_SLEEP_MS), stopping)
        due = schedule.revise?.(due, log) ?? due
      } while (schedule.now() < due && !stopping.aborted)
      if (stopping.aborted) return
      running = true
      counts.runs++
      try {
        await run(signalsOf(context), due)
      } catch (err) {
        if (causedBy(stopping, err)) return
        counts.failed++
        log.error(`${name} failed: ${messageOf(err)}`, { component: name, err })
      } finally {
        running = false
      }
    }
  }

  return {
    name,
    start: (context) => void repeat(context).catch(context.fail),
    inFlight: () => (running ? ['run'] : []),
    stats: () => ({ ...counts }),
  }
}

export function requireLoopArguments(usage: string, name: unknown, run: unknown): void {
  if (typeof name !== 'string' || typeof run !== 'function') throw invalidOption(`Call it as ${usage}.`)
}
