import type { Component, ComponentContext } from './component.js'
import { appHasRead } from './time-left.js'
import type { Work } from './types.js'

interface TrackedTask {
  readonly label: string
  failed: boolean
}

/** The component that holds the stop for the work that is handed to `life.track`. */
export class TrackedWork implements Component {
  readonly name = 'tracked'
  readonly #pending = new Set<TrackedTask>()
  #aborted: TrackedTask[] = []
  #mayHaveObeyed = false
  #lastEnded = Number.NEGATIVE_INFINITY

  async run<Result>(label: string, work: Work<Result>): Promise<Result> {
    const task = { label, failed: false }
    this.#pending.add(task)
    try {
      return await (typeof work === 'function' ? work() : work)
    } catch (error) {
      task.failed = true
      throw error
    } finally {
      this.#pending.delete(task)
      this.#lastEnded = performance.now()
    }
  }

  /** Whether any work has been in flight since `time`, which is a reading of `performance.now()`. */
  usedSince(time: number): boolean {
    return this.#pending.size > 0 || this.#lastEnded >= time
  }

  *inFlight(): Iterable<string> {
    for (const { label } of this.#pending) yield label
  }

  abort({ aborting }: ComponentContext): void {
    this.#aborted = [...this.#pending]
    this.#mayHaveObeyed = appHasRead(aborting)
  }

  cut(): void {
    this.#pending.clear()
  }

  /** Aborted work is lost if it rejected. It is also lost if it may have caught the abort and resolved half done. */
  lost(): string[] {
    return this.#aborted.filter(({ failed }) => failed || this.#mayHaveObeyed).map(({ label }) => label)
  }
}
