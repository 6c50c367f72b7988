import { constants } from 'node:os'
import { isatty } from 'node:tty'
import { LameduckError } from './errors.js'
import type { Log } from './log.js'
import { detectPlatforms, type Environment } from './platforms.js'
import { within } from './wait.js'

export type StopSignal = 'SIGTERM' | 'SIGINT'

interface ProcessListener {
  signalled(signal: StopSignal): void
  crashed(error: unknown): void
  ranOutOfWork(): void
  /** What an exit at this moment would interrupt, or undefined if it would lose nothing. */
  unfinished(): string | undefined
}

/** A terminal sends Ctrl+C to a whole process group, and wrappers such as npm then pass on a copy. */
const SAME_PRESS = 1000
/** Shared by every copy of the package in the process. */
const OWNER = Symbol.for('lameduck.signals')

const inTerminal = () => isatty(0) || isatty(1) || isatty(2)

/** A desktop terminal is itself started by systemd, and hands its markers down to everything typed into it. */
export function environment(): Environment {
  return inTerminal() ? { ...process.env, INVOCATION_ID: undefined, NOTIFY_SOCKET: undefined } : process.env
}

export function inDevelopersTerminal(): boolean {
  return inTerminal() && process.pid !== 1 && detectPlatforms(environment()).length === 0
}

export function exitCodeOf(signal: StopSignal): number {
  return 128 + constants.signals[signal]
}

/** Makes `listener` the one owner of the process's signals and exit. */
export function ownProcess(listener: ProcessListener, log: Log): void {
  if (OWNER in process) {
    throw new LameduckError(
      'LAMEDUCK_SECOND_LIFECYCLE',
      'This process already has a lifecycle, and the first of two to stop would cut the other short. ' +
        'Share one, or in tests use createLifecycle({ signals: false }).',
    )
  }
  Object.defineProperty(process, OWNER, { value: true })

  let firstInterrupt: number | undefined
  let forced = false
  // First in line, so that readiness falls before another handler runs, and its exit can be placed in a phase.
  process.prependListener('SIGTERM', () => listener.signalled('SIGTERM'))
  process.prependListener('SIGINT', () => {
    firstInterrupt ??= performance.now()
    if (inTerminal() && performance.now() - firstInterrupt > SAME_PRESS) {
      forced = true
      log.warn('second Ctrl+C: exiting now')
      process.exit(exitCodeOf('SIGINT'))
    }
    listener.signalled('SIGINT')
  })
  // Node raises an unhandled rejection here too, unless the user has chosen otherwise.
  process.on('uncaughtException', (error) => listener.crashed(error))
  process.on('beforeExit', () => listener.ranOutOfWork())
  process.on('exit', (code) => {
    const unfinished = listener.unfinished()
    if (forced || !unfinished) return
    // Exit listeners run inside process.exit(), so this stack shows the caller.
    const err = new Error('process.exit() was called')
    log.error(
      `something else ended the process (code ${code}) ${unfinished}. Remove the other signal handler or ` +
        'process.exit() call, or replace it with life.shutdown().',
      { err },
    )
  })
}

/**
 * The reader of a log pipe often gets the same signal, and dies first. Each write would then raise an uncaught
 * error, and logging that error would raise the next.
 */
export function ignoreBrokenOutput(): void {
  for (const stream of [process.stdout, process.stderr]) stream.on('error', () => {})
}

/** Writes to a pipe are asynchronous, and process.exit() drops those still queued. */
export async function flushAndExit(code: number, timeout: number): Promise<never> {
  const flushes = [process.stdout, process.stderr].map((stream) => new Promise((resolve) => stream.write('', resolve)))
  await within(timeout, Promise.all(flushes))
  process.exit(code)
}
