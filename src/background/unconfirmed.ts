import { LameduckError, messageOf } from '../common/errors.js'
import { plural } from '../common/text.js'

/**
 * A consumer stops waiting this long before the phase's deadline, so that its own error, which names the loss, comes
 * first.
 */
export const FLUSH_MARGIN_MS = 20

/** Counts the messages that the broker failed to confirm after the signal. One such message makes the flush fail. */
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

  /**
   * `pending` counts further messages that still await an answer. `redelivery` is `may` if the broker could have
   * received the acknowledgements without confirming them.
   */
  throwIfAny(pending: number, redelivery: 'will' | 'may' = 'will'): void {
    const total = this.#count + pending
    if (total === 0) return
    const cause = this.#cause === undefined ? 'no answer in time' : this.#cause
    const problem = `no confirmation came for ${plural(total, this.#noun)}, which ${redelivery} be delivered again`
    throw new LameduckError('LAMEDUCK_UNCONFIRMED', `${problem}: ${messageOf(cause)}`, { cause })
  }
}
