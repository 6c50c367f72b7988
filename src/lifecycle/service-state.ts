import { hasOtherWork } from './process/owner.js'
import type { SignalHandlers } from './process/signal-handlers.js'
import { exitCodeOf, type Signal } from './process/signals.js'
import type { StopSequence } from './stop.js'

/** A service moves only forward through `starting`, `running`, `stopping` and `stopped`, and may skip `running`. */
export type ServiceState =
  | { readonly name: 'starting' | 'running' }
  | StoppingState
  | { readonly name: 'stopped'; readonly stop: StopSequence; readonly reason: string; readonly endedByItself: boolean }

export interface StoppingState {
  readonly name: 'stopping'
  readonly stop: StopSequence
  readonly reason: string
  /** The first stop signal. It may have come after the stop began for another reason. */
  signal: Signal | undefined
  /** The app's own handlers of that signal, once they have been looked up. */
  handlers?: SignalHandlers | undefined
  /** The exit code with which an uncaught error would have ended the process. */
  crashCode?: number
}

/** What the preload knows about the app. */
export interface PreloadFacts {
  /** The app has called `createLifecycle()`. */
  readonly handedToApp: boolean
  /** The app has called `close()` on a server during the stop. */
  readonly appIsClosing: boolean
}

interface ExitFacts {
  /** Nothing was lost and nothing failed. */
  clean: boolean
  preload: PreloadFacts | undefined
  ownsProcess: boolean
  hasComponents: boolean
  hasServedRequests: boolean
  /** Work from `life.track` has been in flight during the stop. */
  hasTrackedWork: boolean
  startUpAborted: boolean
}

/**
 * Chooses the exit code of a stop. A script or a start-up that the signal has interrupted is not done, so it gets 128
 * plus the signal, as it would without a lifecycle. A clean stop keeps the app's `process.exitCode`.
 */
export function chooseExitCode({ reason, signal, handlers, crashCode }: StoppingState, facts: ExitFacts): number {
  // The preload may have found no more than the metrics port of a batch job, which the signal has now cut short.
  const mayBeJob = facts.preload?.handedToApp === false && !handlers && !facts.hasServedRequests
  const isScript = !facts.hasComponents || (mayBeJob && hasOtherWork())
  const isInterrupted = (isScript && !facts.hasTrackedWork) || facts.startUpAborted
  if (signal === reason && isInterrupted) return exitCodeOf(signal)
  if (!facts.clean) return crashCode ?? handlers?.failureCode ?? 1
  const code = Number((facts.ownsProcess && process.exitCode) || 0)
  // Many handlers set 128 plus the signal to say that they have stopped as asked.
  return signal && code === exitCodeOf(signal) ? 0 : code
}
