import type { StopSignals } from '../lifecycle/component.js'

/** A handler gets these alone, not the rest of its component's context. */
export function signalsOf({ stopping, aborting, timeLeft }: StopSignals): StopSignals {
  return { stopping, aborting, timeLeft }
}
