import { Cron } from 'croner'
import { invalidOption, messageOf, refuseUnknownOptions } from '../common/errors.js'
import type { Component, StopSignals } from '../lifecycle/component.js'
import { CronSchedule } from './cron-schedule.js'
import { loop, requireLoopArguments } from './loop.js'
import { storedLoop, TICK_JOBS, type TickJobs } from './stored-ticks.js'

export interface CronOptions {
  /** An IANA name, such as `Europe/Berlin`. Default: the process's time zone. */
  timezone?: string
  /**
   * The store in which each tick is claimed first. A tick then runs on one replica, and runs again if it fails or its
   * process dies.
   */
  store?: { claimTick(name: string, due: Date): Promise<boolean> }
}

export interface Tick extends StopSignals {
  /** The time at which this run was due, which is the same on every replica. */
  readonly scheduledAt: Date
}

/**
 * Runs `run` on a cron schedule of five fields, or six with seconds first. A tick that comes during a run is skipped.
 * Without a store, so is a tick that comes while the service is down. No run starts after the signal, and the stop
 * waits for the current run.
 *
 * @example
 * life.add(cron('report', '0 6 * * 1-5', sendReport, { timezone: 'Europe/Berlin' }))
 */
export function cron(
  name: string,
  expression: string,
  run: (tick: Tick) => unknown,
  options: CronOptions = {},
): Component {
  requireLoopArguments("cron('report', '0 6 * * *', fn)", name, run)
  refuseUnknownOptions('cron', options, ['timezone', 'store'])
  if (options.store !== undefined && typeof options.store?.claimTick !== 'function') {
    throw invalidOption(`The store of "${name}" is not a store. Give what sqliteStore or postgresStore resolves to.`)
  }
  const pattern = parse(name, expression, options.timezone)
  const schedule = new CronSchedule(name, (time) => pattern.nextRun(new Date(time))?.getTime())
  const jobs = (options.store as { [TICK_JOBS]?: TickJobs } | undefined)?.[TICK_JOBS]
  if (jobs) return storedLoop(name, schedule, jobs, (signals, scheduledAt) => run({ ...signals, scheduledAt }))
  return loop(name, schedule, async (signals, due) => {
    const scheduledAt = new Date(due)
    // A store that the user wrote can only claim ticks. A claimed tick runs even if the signal came during the claim,
    // since no other replica will run that tick.
    if (!options.store || (await options.store.claimTick(name, scheduledAt))) await run({ ...signals, scheduledAt })
  })
}

function parse(name: string, expression: string, timezone: string | undefined): Cron {
  try {
    // Given no function, croner only computes dates.
    const pattern = new Cron(expression, { timezone })
    if (!pattern.nextRun()) throw new Error('it never comes due')
    return pattern
  } catch (error) {
    const zone = timezone ? ` in ${timezone}` : ''
    throw invalidOption(`The schedule of "${name}", "${expression}"${zone}, is not valid: ${messageOf(error)}`)
  }
}
