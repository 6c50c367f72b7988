import type { ComponentContext } from '../lifecycle/component.js'
import { formatDuration } from '../lifecycle/duration.js'
import { messageOf } from '../lifecycle/errors.js'
import type { Log } from '../lifecycle/log.js'
import { pause, within } from '../lifecycle/wait.js'
import { backoff } from './backoff.js'
import type { BatchCall } from './queue.js'

/** How long a broker gets to answer. A connection that has gone silent must not use up the budget. */
export function brokerPatience({ budget }: ComponentContext): number {
  return Math.min(budget.gracePeriod / 4, 10_000)
}

/** Rejects after `timeout`, whether or not `call` obeys its signal. */
export async function callBroker<Result>(
  timeout: number,
  call: (signal: AbortSignal) => Promise<Result>,
): Promise<Result> {
  const controller = new AbortController()
  const answer = call(controller.signal)
  if (await within(timeout, answer)) return answer
  controller.abort()
  throw new Error(`no answer within ${formatDuration(timeout)}`)
}

/** Resolves to the messages that the broker rejected. */
export async function callWithBatch<Message>(
  timeout: number,
  call: BatchCall<Message>,
  messages: Message[],
): Promise<Message[]> {
  const rejected = await callBroker(timeout, (signal) => call([...messages], signal))
  if (!Array.isArray(rejected)) return []
  // Ids or copies would otherwise pass for confirmations.
  if (rejected.every((message) => messages.includes(message))) return rejected
  throw new Error('the call must resolve to the very message objects that the broker rejected, or to nothing')
}

/** Paces and logs the attempts to reach something that is down. */
export class Outage {
  readonly #name: string
  readonly #log: Log
  readonly #longestPause: number
  #failures = 0

  constructor(name: string, log: Log, longestPause = 10_000) {
    this.#name = name
    this.#log = log
    this.#longestPause = longestPause
  }

  /** Resolves when it is time to try again, or at `signal`. */
  failed(action: string, err: unknown, signal: AbortSignal): Promise<void> {
    const wait = backoff(++this.#failures, 200, this.#longestPause)
    const next = signal.aborted ? '' : `; trying again in ${formatDuration(wait)}`
    this.#log.warn(`${this.#name} cannot ${action}: ${messageOf(err)}${next}`, { component: this.#name, err })
    return pause(wait, signal)
  }

  over(): void {
    if (this.#failures > 0) this.#log.info(`${this.#name} has recovered`, { component: this.#name })
    this.#failures = 0
  }
}
