import { pause } from '../common/wait.js'
import type { ComponentContext } from '../lifecycle/component.js'
import { backoff } from './backoff.js'
import { type Failures, SetAside, type SetAsideOptions } from './set-aside.js'

const FIRST_PAUSE_MS = 500
/**
 * A message that fails while others succeed is unlikely to recover soon, and its retries take slots from healthy
 * messages.
 */
const MAX_PAUSE_MS = { inOutage: 5000, alone: 30_000 }

/** The state of a failed message that this process holds for another try. */
export interface Hold {
  readonly heldMs: number
  /** Whether the message has been held for `maxHoldMs`. */
  readonly isOver: boolean
  /** Whether the message has failed again after another message succeeded. */
  readonly failedAlone: boolean
}

export interface HeldRetryOptions<Message> {
  /** Asks the broker to go on delivering past this message. Returns false if the broker has taken the message back. */
  hold(message: Message): boolean
  /** A message is released this long after its first failure, before the broker times the consumer out. */
  readonly maxHoldMs: number
  /**
   * Is called after each failure. Resolves to true if the queue now has a copy, so that the original may be
   * acknowledged.
   */
  replace?(message: Message, label: string, hold: Hold): Promise<boolean>
  readonly setAside: SetAsideOptions<Message> | undefined
}

/**
 * Keeps failed messages in the process between their tries, for a broker that counts each release toward a delivery
 * limit.
 */
export class HeldRetries<Message> {
  readonly #options: HeldRetryOptions<Message>
  readonly #stopping: AbortSignal
  readonly #setAside: SetAside<Message>
  readonly #failures = new Map<Message, Failures>()

  constructor(name: string, options: HeldRetryOptions<Message>, context: ComponentContext) {
    this.#options = options
    this.#stopping = context.stopping
    this.#setAside = new SetAside(name, options.setAside, context)
  }

  has(message: Message): boolean {
    return this.#failures.has(message)
  }

  succeeded(beganAt: number): void {
    this.#setAside.succeeded(beganAt)
  }

  forget(message: Message): void {
    this.#failures.delete(message)
  }

  /** Resolves to what must happen to the message next, after any pause. */
  async failed(message: Message, label: string, error: unknown): Promise<'retry' | 'acknowledge' | 'release'> {
    const { hold, replace, maxHoldMs } = this.#options
    if (!hold(message)) return 'release'
    const before = this.#failures.get(message)
    const failures = this.#setAside.failed(before)
    this.#failures.set(message, failures)
    if (await this.#setAside.moveIfOutOfAttempts(message, label, failures, error)) return 'acknowledge'
    const heldMs = failures.lastAt - failures.firstAt
    const isOver = heldMs >= maxHoldMs
    if (await replace?.(message, label, { heldMs, isOver, failedAlone: failures.counted > 1 })) return 'acknowledge'
    if (isOver) return 'release'
    const max = MAX_PAUSE_MS[before && failures.counted > before.counted ? 'alone' : 'inOutage']
    await pause(backoff(failures.all, FIRST_PAUSE_MS, max), this.#stopping)
    return hold(message) ? 'retry' : 'release'
  }

  stats(): Record<string, number> {
    return this.#setAside.stats()
  }
}
