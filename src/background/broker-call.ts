import { formatDuration } from '../common/duration.js'
import { within } from '../common/wait.js'
import type { ComponentContext } from '../lifecycle/component.js'
import type { BatchCall } from './queue.js'

/** Returns how long a broker may take to answer. A connection that has gone silent must not use up the budget. */
export function brokerTimeoutMs({ budget }: ComponentContext): number {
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
  // Ids or copies would match no message, so the rejected messages would be counted as confirmed.
  if (rejected.every((message) => messages.includes(message))) return rejected
  throw new Error('the call must resolve to the very message objects that the broker rejected, or to nothing')
}
