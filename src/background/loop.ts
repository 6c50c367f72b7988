import { causedBy, invalidOption, messageOf } from '../common/errors.js'
import { pause } from '../common/wait.js'
import type { Component, ComponentContext, StopSignals } from '../lifecycle/component.js'
import type { Log } from '../lifecycle/log.js'
import { signalsOf } from './stop-context.js'

export interface LoopSchedule {
  /** Milliseconds, on the clock that the schedule follows. */
  now(): number
  /** When the next run is due, given when the last was. Undefined if there is none. */
  next(last: number | undefined): number | undefined
  /** Called after each sleep. Returns when the next run is due now, which changes if the clock was set meanwhile. */
  revise?(due: number, log: Log): number
}

/** A wall clock can be set while we sleep. */
const MAX_SLEEP_MS = 60_000

/** Runs never overlap, none starts after the signal, and one that throws does not end the loop. */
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
      // At least one pause, so that a run that is always late cannot starve the event loop.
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
