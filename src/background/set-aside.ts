import { invalidOption, messageOf, refuseUnknownOptions } from '../common/errors.js'
import type { ComponentContext } from '../lifecycle/component.js'
import { brokerTimeoutMs, callBroker } from './broker-call.js'

export interface SetAsideOptions<Message> {
  /**
   * Stores the message elsewhere, and resolves once the destination has confirmed. After a throw, the message stays in
   * its queue and is retried.
   */
  to(message: Message, error: unknown, signal: AbortSignal): unknown
  /**
   * The number of failures after which a message is set aside. A failure after the first counts only if another message
   * has succeeded since the previous failure. Default: 5.
   */
  attempts?: number | undefined
}

const DEFAULT_ATTEMPTS = 5

export function checkSetAside<Message>(options: SetAsideOptions<Message> | undefined): void {
  if (options === undefined) return
  if (typeof options?.to !== 'function') {
    throw invalidOption('setAside needs the function "to", which stores a message elsewhere: { to(message, error) }.')
  }
  refuseUnknownOptions('setAside', options, ['to', 'attempts'])
  const { attempts = DEFAULT_ATTEMPTS } = options
  if (Number.isInteger(attempts) && attempts >= 2) return
  const fix = 'Give a whole number of 2 or more, since one failure cannot tell a bad message from an outage.'
  throw invalidOption(`setAside.attempts is ${JSON.stringify(attempts)}. ${fix}`)
}

/** The failures of one message. Times are from `performance.now()`. */
export interface Failures {
  readonly all: number
  /** The number of failures that an outage does not explain. */
  readonly counted: number
  readonly firstAt: number
  readonly lastAt: number
}

/** Tells a bad message from an outage, and moves a bad message to the user's destination, if there is one. */
export class SetAside<Message> {
  readonly #name: string
  readonly #options: SetAsideOptions<Message> | undefined
  readonly #context: ComponentContext
  #lastSuccessBeganAt = Number.NEGATIVE_INFINITY
  #moved = 0

  constructor(name: string, options: SetAsideOptions<Message> | undefined, context: ComponentContext) {
    this.#name = name
    this.#options = options
    this.#context = context
  }

  get isOn(): boolean {
    return this.#options !== undefined
  }

  /**
   * Records when a successful handler began. Its end proves less, since a handler that began before an outage may
   * succeed during the outage.
   */
  succeeded(beganAt: number): void {
    this.#lastSuccessBeganAt = Math.max(this.#lastSuccessBeganAt, beganAt)
  }

  failed(before: Failures | undefined): Failures {
    const now = performance.now()
    if (!before) return { all: 1, counted: 1, firstAt: now, lastAt: now }
    const counted = before.counted + (this.#lastSuccessBeganAt > before.lastAt ? 1 : 0)
    return { all: before.all + 1, counted, firstAt: before.firstAt, lastAt: now }
  }

  /** Resolves to true once the destination has the message. Only then may the message be acknowledged. */
  async moveIfOutOfAttempts(
    message: Message,
    label: string,
    failures: Pick<Failures, 'all' | 'counted'>,
    error: unknown,
  ): Promise<boolean> {
    const options = this.#options
    if (!options || failures.counted < (options.attempts ?? DEFAULT_ATTEMPTS)) return false
    const component = this.#name
    const { log } = this.#context
    try {
      await callBroker(brokerTimeoutMs(this.#context), async (signal) => options.to(message, error, signal))
    } catch (err) {
      log.error(`${component} cannot set ${label} aside, and keeps it: ${messageOf(err)}`, { component, err })
      return false
    }
    this.#moved++
    log.error(`${component} has set ${label} aside after ${failures.all} failures`, { component, err: error })
    return true
  }

  stats(): Record<string, number> {
    return this.#options ? { setAside: this.#moved } : {}
  }
}
