import type { StopSignals } from '../lifecycle/component.js'

/** A handler gets these alone, not the rest of its component's context. */
export function signalsOf({ stopping, aborting, timeLeft }: StopSignals): StopSignals {
  return { stopping, aborting, timeLeft }
}

/** Whether `error` is work's way of obeying `signal`. */
export function causedBy(signal: AbortSignal, error: unknown): boolean {
  const { name, code } = (error ?? {}) as NodeJS.ErrnoException
  return signal.aborted && (error === signal.reason || name === 'AbortError' || code === 'LAMEDUCK_NO_TIME_LEFT')
}
