import { MAX_TIMER_MS } from '../../common/duration.js'

/** Lets a limited number of callers run at once. The others wait in the order in which they came. */
export class Turns {
  readonly #waiting = new Set<() => void>()
  readonly #limit: number
  #running = 0

  constructor(limit: number) {
    this.#limit = limit
  }

  get isUnused(): boolean {
    return this.#running === 0
  }

  /** Throws what `tooLate` gives if the turn has not come within `patienceMs`. */
  async take<Result>(patienceMs: number, tooLate: () => Error, work: () => Promise<Result>): Promise<Result> {
    if (this.#running < this.#limit) this.#running++
    else await this.#wait(patienceMs, tooLate)
    try {
      return await work()
    } finally {
      // The turn passes on directly, so that a newcomer cannot overtake.
      const [next] = this.#waiting
      if (next) next()
      else this.#running--
    }
  }

  #wait(patienceMs: number, tooLate: () => Error): Promise<void> {
    return new Promise((resolve, reject) => {
      const giveUp = () => {
        this.#waiting.delete(begin)
        reject(tooLate())
      }
      const timer = patienceMs <= MAX_TIMER_MS ? setTimeout(giveUp, patienceMs) : undefined
      const begin = () => {
        this.#waiting.delete(begin)
        clearTimeout(timer)
        resolve()
      }
      this.#waiting.add(begin)
    })
  }
}
