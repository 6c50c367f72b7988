import { deferred } from '../common/wait.js'

/** Tracks start-up, which lasts from `createLifecycle()` to the end of `life.start()`. A stop waits for its end. */
export class ServiceStartUp {
  /** Whether start-up ended by obeying `life.stopping`, and so did not complete. */
  aborted = false
  readonly #ended = deferred<void>()
  #isOver = false
  #run: Promise<void> | undefined

  /** Whether `life.start()` has been called. */
  get called(): boolean {
    return this.#run !== undefined
  }

  /** A promise of the end of start-up, or undefined once start-up is over. */
  get pending(): Promise<void> | undefined {
    return this.#isOver ? undefined : this.#ended.promise
  }

  /** Runs `start` once, however often this is called. */
  run(start: () => Promise<void>): Promise<void> {
    this.#run ??= start().finally(() => this.end())
    return this.#run
  }

  end(): void {
    this.#isOver = true
    this.#ended.resolve()
  }

  abort(): void {
    this.aborted = true
    this.end()
  }
}
