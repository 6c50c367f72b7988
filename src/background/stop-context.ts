import type { ComponentContext, StopSignals } from '../lifecycle/component.js'

/** Picks what a user's handler may see of its component's context. */
export function signalsOf({ stopping, aborting, timeLeft }: StopSignals): StopSignals {
  return { stopping, aborting, timeLeft }
}

/**
 * Whether the service is stopping for an uncaught error or a failed component. Work that such a stop cuts short may
 * have caused the stop, so that work spends its attempt.
 */
export function isStoppingForFailure(context: ComponentContext): boolean {
  return ['uncaught-error', 'component-failed'].includes(context.reason() ?? '')
}
