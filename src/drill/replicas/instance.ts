import type { Exit, ProcessFacts } from '../timeline.js'

/** What one replica runs: a command's processes, or a container of an engine. Constructing an instance starts it. */
export interface Instance {
  /** Resolves once the instance runs, or has ended. Never rejects. */
  readonly started: Promise<unknown>
  /** Resolves when the top process is seen to end, which can be before `exited` has the exit code. Never rejects. */
  readonly gone: Promise<unknown>
  /** Resolves to the top process's exit. Rejects with `CannotRun` if the instance never started. */
  readonly exited: Promise<Exit>
  /** Resolves when nothing of the instance is left, and its output is complete. Never rejects. */
  readonly closed: Promise<void>
  /** Resolves to the end of the instance's stdout and stderr. */
  output(): Promise<string>
  /** Records the instance's processes and sockets. It is called when the replica has become ready. */
  scan(): void
  /** Lists the processes just before the signal. Their `survived` is set later, when the instance ends or is killed. */
  snapshot(): ProcessFacts[]
  /** Sends the stop signal to the top process alone. The signal is on its way before this method returns. */
  signal(): Promise<void>
  kill(): void
  /** Stops the instance with its stop signal, and kills it after the grace period or when `skipGrace` aborts. */
  discard(options: { skipGrace: AbortSignal | undefined; signalled: boolean }): void
}
