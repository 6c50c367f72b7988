import type { EventEmitter } from 'node:events'
import { wrapMethod } from '../common/wrap-method.js'
import type { PendingHandlers } from '../lifecycle/pending-handlers.js'
import { mayBeEnded } from './event-streams.js'
import { type Exchange, isWork, labelOf } from './exchange.js'

/** Counts the handler of an exchange whose client has left as work in flight, until the handler ends its response. */
export function abandon(exchange: Exchange, handlers: PendingHandlers): void {
  if (!isWork(exchange) || (exchange.headersSent && mayBeEnded(exchange))) return
  const handler = handlers.add(labelOf(exchange), exchange.outputs)
  handler.clientLeft()
  for (const output of exchange.outputs) releaseOnEnd(output, exchange.headersSent, handler.end)
}

/**
 * Calls `release` when the handler is done with `output`. A closed response emits no event for that, so its methods are
 * wrapped.
 */
function releaseOnEnd(output: EventEmitter, streaming: boolean, release: () => void): void {
  // Hono ends a streamed response as soon as it closes, while the callback that wrote to it still runs. An `end` in
  // this turn of the event loop therefore does not show that the handler has finished.
  let ignoresEnd = streaming
  if (ignoresEnd) {
    setImmediate(() => {
      ignoresEnd = false
    })
  }
  // If a stream was piped into the response, that pipe was the handler's last step, and it will never call `end` now.
  output.once('unpipe', release)
  for (const method of ['end', 'destroy']) {
    wrapMethod(output, method, (original, args) => {
      if (!(ignoresEnd && method === 'end')) release()
      return original(...args)
    })
  }
}
