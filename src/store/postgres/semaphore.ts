import { MAX_TIMER_MS } from '../../common/duration.js'

/** Lets a limited number of callers run at once. The others wait in the order in which they came. */
export class Semaphore {
  readonly #waiting = new Set<() => void>()
  readonly #limit: number
  #running = 0

  constructor(limit: number) {
    this.#limit = limit
  }

  get isUnused(): boolean {
    return this.#running === 0
  }

  /** Runs `work` once a place is free. Throws the error from `timeoutError` if no place is free within `timeoutMs`. */
  async run<Result>(timeoutMs: number, timeoutError: () => Error, work: () => Promise<Result>): Promise<Result> {
    if (this.#running < this.#limit) this.#running++
    else await this.#wait(timeoutMs, timeoutError)
    try {
      return await work()
    } finally {
      // The place passes straight to the next waiter, so that a newcomer cannot overtake.
      const [next] = this.#waiting
      if (next) next()
      else this.#running--
    }
  }

  #wait(timeoutMs: number, timeoutError: () => Error): Promise<void> {
    return new Promise((resolve, reject) => {
      const giveUp = () => {
        this.#waiting.delete(begin)
        reject(timeoutError())
      }
      const timer = timeoutMs <= MAX_TIMER_MS ? setTimeout(giveUp, timeoutMs) : undefined
      const begin = () => {
        this.#waiting.delete(begin)
        clearTimeout(timer)
        resolve()
      }
      this.#waiting.add(begin)
    })
  }
}
