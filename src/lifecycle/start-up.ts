import { deferred } from '../common/wait.js'

/** The time from `createLifecycle()` to the end of `life.start()`. A stop that begins within it waits for its end. */
export class StartUp {
  /** It ended because it obeyed `life.stopping`. */
  aborted = false
  readonly #ended = deferred<void>()
  #isOver = false
  #run: Promise<void> | undefined

  /** Whether `life.start()` has been called. */
  get called(): boolean {
    return this.#run !== undefined
  }

  /** Resolves at its end. Undefined once it is over. */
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
