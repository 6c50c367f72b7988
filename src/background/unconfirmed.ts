import { LameduckError, messageOf } from '../common/errors.js'
import { plural } from '../common/text.js'

/** Milliseconds by which a consumer stops waiting early, so that it names its loss before the phase's deadline does. */
export const FLUSH_MARGIN_MS = 20

/** Messages that the broker failed to confirm after the signal. Any at all make the flush fail. */
export class Unconfirmed {
  readonly #noun: string
  #count = 0
  #cause: unknown

  constructor(noun = 'message') {
    this.#noun = noun
  }

  add(count: number, cause: unknown): void {
    this.#count += count
    this.#cause = cause
  }

  /** `pending` are still without an answer. `redelivery` is `may` if the broker could have them all the same. */
  throwIfAny(pending: number, redelivery: 'will' | 'may' = 'will'): void {
    const total = this.#count + pending
    if (total === 0) return
    const cause = this.#cause === undefined ? 'no answer in time' : this.#cause
    const problem = `no confirmation came for ${plural(total, this.#noun)}, which ${redelivery} be delivered again`
    throw new LameduckError('LAMEDUCK_UNCONFIRMED', `${problem}: ${messageOf(cause)}`, { cause })
  }
}
