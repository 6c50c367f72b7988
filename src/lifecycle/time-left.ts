/** Lets code that was handed only one of a lifecycle's signals ask how much time is left. */
const clocks = new WeakMap<AbortSignal, () => number>()

export function attachTimeLeft(signal: AbortSignal, timeLeft: () => number): void {
  clocks.set(signal, timeLeft)
}

/** `Infinity` for a signal that is not a lifecycle's. */
export function timeLeftOn(signal: AbortSignal | undefined): number {
  return (signal && clocks.get(signal)?.()) ?? Number.POSITIVE_INFINITY
}
