import { type Duration, parseDuration } from '../common/duration.js'
import { invalidOption, refuseUnknownOptions } from '../common/errors.js'
import type { Component, StopSignals } from '../lifecycle/component.js'
import { loop, requireLoopArguments } from './loop.js'

export interface EveryOptions {
  /**
   * Also runs once at `life.start()`. Otherwise a service that restarts more often than the interval never runs the
   * function.
   */
  immediately?: boolean
}

/**
 * Runs `run` at each interval after `life.start()`. A run that comes due during the previous run is skipped. No run
 * starts after the signal, and the stop waits for the current run.
 *
 * @example
 * life.add(every('prune', '5m', ({ aborting }) => prune({ signal: aborting })))
 */
export function every(
  name: string,
  interval: Duration,
  run: (signals: StopSignals) => unknown,
  options: EveryOptions = {},
): Component {
  requireLoopArguments("every('prune', '5m', fn)", name, run)
  refuseUnknownOptions('every', options, ['immediately'])
  const ms = parseDuration(interval, `The interval of "${name}"`)
  if (ms < 1) throw invalidOption(`The interval of "${name}" is ${ms}. Give 1ms or more.`)
  const now = () => performance.now()
  const next = (last: number | undefined) => {
    if (last === undefined) return now() + (options.immediately ? 0 : ms)
    return last + ms * (Math.floor((now() - last) / ms) + 1)
  }
  return loop(name, { now, next }, (signals) => run(signals))
}
