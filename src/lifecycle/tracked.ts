import type { Component } from './component.js'
import type { Work } from './types.js'

/** The work handed to `life.track`. */
export class TrackedWork implements Component {
  readonly name = 'tracked'
  readonly #pending = new Set<{ label: string }>()
  #lastEnded = Number.NEGATIVE_INFINITY

  async run<Result>(label: string, work: Work<Result>): Promise<Result> {
    const entry = { label }
    this.#pending.add(entry)
    try {
      return await (typeof work === 'function' ? work() : work)
    } finally {
      this.#pending.delete(entry)
      this.#lastEnded = performance.now()
    }
  }

  usedSince(time: number): boolean {
    return this.#pending.size > 0 || this.#lastEnded >= time
  }

  *inFlight(): Iterable<string> {
    for (const { label } of this.#pending) yield label
  }

  cut(): void {
    this.#pending.clear()
  }
}
