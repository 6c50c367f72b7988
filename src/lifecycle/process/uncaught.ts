import type { ProcessExit } from './exit.js'

/** Error reporters exit once they have sent the error. Sentry allows 2 s for that by default. */
const MAX_REPORTING_MS = 5000

/**
 * Calls `crashed` for each uncaught error that would have ended the process, with the exit code that it would have had.
 *
 * There is no standing `uncaughtException` listener. Reporters such as Sentry exit only if theirs is the only one, and
 * would take the lifecycle's listener for an app that has chosen to carry on.
 */
export function onFatalError(exit: ProcessExit, crashed: (error: unknown, code: number) => void): void {
  let last: { error: unknown; thrownAt: number; reported: boolean }

  /**
   * If the app's handler exits with a failure code soon after an error, the error was fatal and the stop runs first.
   */
  function holdExit(code: number): boolean {
    if (last.reported) return true
    if (code === 0 || performance.now() - last.thrownAt > MAX_REPORTING_MS) return false
    last.reported = true
    crashed(last.error, code)
    return true
  }

  // Node raises an unhandled rejection here too, unless the user has chosen otherwise.
  process.on('uncaughtExceptionMonitor', (error) => {
    if (process.hasUncaughtExceptionCaptureCallback()) return
    // node:domain adds a listener of this name beside any other.
    const isHandled = process.listeners('uncaughtException').some(({ name }) => name !== 'domainUncaughtExceptionClear')
    if (!isHandled) return void process.once('uncaughtException', () => crashed(error, 1))
    last = { error, thrownAt: performance.now(), reported: false }
    exit.intercept(holdExit)
  })
}
