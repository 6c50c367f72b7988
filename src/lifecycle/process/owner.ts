// This folder holds everything that touches the process itself, and this file ties its parts together.
//
// - signals.ts takes the stop signals away from other listeners, and signal-handlers.ts runs those listeners later.
// - uncaught.ts turns an uncaught error into a short stop.
// - exit.ts ends the process, by force if thread-pool.ts finds a stuck thread.
// - cluster-primary.ts stops the workers of a `node:cluster` primary.

import { isMainThread } from 'node:worker_threads'
import { LameduckError } from '../../common/errors.js'
import type { Log } from '../log.js'
import { ProcessExit } from './exit.js'
import { SignalHandlers } from './signal-handlers.js'
import { exitCodeOf, type Signal, SignalListeners } from './signals.js'
import { inTerminal } from './terminal.js'
import { onFatalError } from './uncaught.js'

/** The events of the process to which a service reacts. */
export interface ProcessListener {
  signalled(signal: Signal): void
  crashed(error: unknown, exitCode: number): void
  ranOutOfWork(): void
  /** Describes what an exit at this moment would interrupt, or returns undefined if it would lose nothing. */
  unfinished(): { when: string; losesWork: boolean } | undefined
}

/**
 * SIGINTs this close together count as one Ctrl+C. A terminal signals a whole process group, and wrappers such as npm
 * then pass on a copy.
 */
const SAME_PRESS_MS = 1000
/** This key on `process` marks it as owned, for every copy of the package. */
const OWNER = Symbol.for('lameduck.signals')

export function isProcessOwned(): boolean {
  return OWNER in process
}

/** The one owner of the process's signals, uncaught errors and exit. */
export class ProcessOwner {
  readonly exit: ProcessExit
  /** The first of the configured stop signals. Cluster workers get it when no signal began the stop. */
  usualSignal: Signal = 'SIGTERM'
  readonly #signals: SignalListeners
  #firstInterruptAt: number | undefined
  #forced = false

  constructor(listener: ProcessListener, log: Log) {
    if (!isMainThread) {
      throw new LameduckError(
        'LAMEDUCK_WORKER_THREAD',
        'A worker thread gets no signals, so its lifecycle would never stop. Create the lifecycle in the main thread, ' +
          'or use createLifecycle({ signals: false }) here and call life.shutdown() when the main thread says so.',
      )
    }
    if (isProcessOwned()) throw secondLifecycle()
    Object.defineProperty(process, OWNER, { value: true })

    this.exit = new ProcessExit(log)
    this.#signals = new SignalListeners((signal) => {
      if (signal === 'SIGINT') this.#exitAtSecondPress(log)
      listener.signalled(signal)
    })
    onFatalError(this.exit, (error, code) => listener.crashed(error, code))
    process.on('beforeExit', () => listener.ranOutOfWork())
    process.on('exit', (code) => {
      const unfinished = listener.unfinished()
      if (this.#forced || !unfinished) return
      if (unfinished.losesWork && code === 0) process.exitCode = 1
      // Exit listeners run inside process.exit(), so this stack shows the caller.
      const err = new Error('process.exit() was called')
      const advice = 'Replace that process.exit() call with life.shutdown().'
      log.error(`something else ended the process (code ${code}) ${unfinished.when}. ${advice}`, { err })
    })
  }

  listenTo(signals: readonly Signal[]): void {
    this.usualSignal = signals[0] ?? this.usualSignal
    this.#signals.listenTo(signals)
  }

  /**
   * Returns the app's own handlers of the signal, or else of SIGTERM, where most apps keep their clean-up. With
   * `isCleaningUp`, the app has clean-up to wait for even if it has no handler.
   */
  handlersOf(received: Signal, isCleaningUp = false): SignalHandlers | undefined {
    const signal = [received, 'SIGTERM' as const].find((each) => this.#signals.othersOf(each).length > 0)
    return signal || isCleaningUp ? new SignalHandlers(signal ?? received, this.#signals, this.exit) : undefined
  }

  /**
   * The reader of a log pipe often gets the same signal, and dies first. Each write would then raise an uncaught
   * error, and logging that error would raise another.
   */
  ignoreBrokenOutput(): void {
    for (const stream of [process.stdout, process.stderr]) stream.on('error', () => {})
  }

  #exitAtSecondPress(log: Log): void {
    this.#firstInterruptAt ??= performance.now()
    if (!inTerminal() || performance.now() - this.#firstInterruptAt <= SAME_PRESS_MS) return
    this.#forced = true
    log.warn('second Ctrl+C: exiting now')
    this.exit.now(exitCodeOf('SIGINT'))
  }
}

export function secondLifecycle(): LameduckError {
  return new LameduckError(
    'LAMEDUCK_SECOND_LIFECYCLE',
    'This process already has a lifecycle, and the first of two to stop would cut the other short. ' +
      'Share one, or in tests use createLifecycle({ signals: false }).',
  )
}

/** Whether a timer, a connection, a file operation or a child process would keep the process alive. */
export function hasOtherWork(): boolean {
  return process.getActiveResourcesInfo().some((type) => /^(Timeout|TCPSocketWrap|FSReq|ProcessWrap)/.test(type))
}
