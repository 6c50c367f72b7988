import type { Component, ComponentContext, StopSignals } from '../lifecycle/component.js'
import { Outage } from './backoff.js'
import type { CronSchedule } from './cron-schedule.js'
import { loop } from './loop.js'
import { signalsOf } from './stop-context.js'

/** One run of a tick's job. */
export interface TickRun {
  readonly scheduledAt: Date
  readonly isFirstRun: boolean
  /** Aborts at the abort deadline, and when the lease is lost. */
  readonly signal: AbortSignal
}

/** A store keeps each claimed tick as a job, which gives it a lease, retries, and a place among the dead jobs. */
export interface TickJobs {
  /** Records the schedule as claimed up to `time`, unless its name is already known. */
  register(name: string, time: number): Promise<void>
  /** Claims the tick and adds its job in one transaction. Does nothing if another replica has claimed the tick. */
  enqueue(name: string, scheduledAt: number): Promise<void>
  worker(name: string, handle: (run: TickRun) => unknown): Component
}

/** The key under which a store gives `cron` its `TickJobs`. The key is a symbol to keep it out of the public API. */
export const TICK_JOBS = Symbol.for('lameduck.tickJobs')

/** A loop whose ticks each run on one replica, and again on any replica until they have succeeded. */
export function storedLoop(
  name: string,
  schedule: CronSchedule,
  jobs: TickJobs,
  run: (signals: StopSignals, scheduledAt: Date) => unknown,
): Component {
  let context: ComponentContext
  let current: TickRun | undefined
  let runs = 0
  let catchingUp: Promise<void> | undefined

  const worker = jobs.worker(name, async (tick) => {
    current = tick
    runs++
    try {
      await run({ ...signalsOf(context), aborting: tick.signal }, tick.scheduledAt)
    } finally {
      current = undefined
    }
  })

  const scheduler = loop(name, schedule, async (_, due) => {
    // A tick is skipped during a first run, or ticks would pile up behind slow runs. A tick is not skipped during a
    // retry, or one failure would cost two ticks.
    if (current?.isFirstRun) return
    await catchingUp
    await untilDatabaseAnswers(name, context, () => jobs.enqueue(name, due))
  })

  /**
   * Claims the latest missed tick. The claim fails if a replica has claimed that tick or a later one, or if the
   * schedule was registered after the tick.
   */
  async function catchUp(now: number): Promise<void> {
    const missed = schedule.recentTick(now)
    await jobs.register(name, now)
    if (missed !== undefined) await jobs.enqueue(name, missed)
  }

  return {
    ...worker,
    name,
    attach(given) {
      context = given
      worker.attach?.(context)
    },
    start() {
      worker.start?.(context)
      scheduler.start?.(context)
      const startedAt = schedule.now()
      // Catching up fails only during a stop, and then the next replica to start catches up.
      catchingUp = untilDatabaseAnswers(name, context, () => catchUp(startedAt)).catch(() => {})
    },
    finish: () => Promise.all([catchingUp, worker.finish?.(context)]),
    inFlight: () => [...(scheduler.inFlight?.() ?? []), ...(worker.inFlight?.() ?? [])].map(() => 'run'),
    stats: () => ({ runs, failed: (worker.stats?.().failed ?? 0) + (scheduler.stats?.().failed ?? 0) }),
  }
}

async function untilDatabaseAnswers(
  name: string,
  context: ComponentContext,
  claim: () => Promise<void>,
): Promise<void> {
  const { log, stopping } = context
  for (const outage = new Outage(name, log); ; ) {
    try {
      await claim()
      return outage.over()
    } catch (error) {
      await outage.failed('claim its tick', error, stopping)
      if (stopping.aborted) throw error
    }
  }
}
