import type { Component, ComponentContext } from '../../lifecycle/component.js'
import { appHasRead } from '../../lifecycle/time-left.js'
import { MessageHandlers } from './message-handlers.js'
import { type Clients, StaggeredClose } from './staggered-close.js'

const DEFAULT_SPREAD_MS = 1500
const TRACKED_POLL_MS = 10
/** Running handlers delay a goodbye until only this share of the time after the drain is left. */
export const HANDLER_WAIT_SHARE = 1 / 2
/** Acknowledgements that are still owed delay a goodbye until only this share is left. */
const ACKNOWLEDGEMENT_WAIT_SHARE = 1 / 4

/**
 * Gives each client its goodbye at a moment when none of its messages is being handled, so that every reply is sent.
 * Some handlers last as long as their socket, so handlers can delay the goodbye by only half of the time left. The stop
 * still waits for such handlers after the goodbye.
 */
export function goodbyeComponent<Client extends object>(
  name: string,
  clients: Clients<Client>,
  maxSpreadMs = DEFAULT_SPREAD_MS,
): Component {
  let context: ComponentContext
  let handlers: MessageHandlers
  let timeAtFinishMs = 0
  let tracked = { isRunning: false, checkedAt: Number.NEGATIVE_INFINITY }
  let aborted: string[] = []

  /** Work in `life.track` belongs to no known client, so it delays every goodbye. */
  function isTrackedWorkRunning(): boolean {
    if (performance.now() - tracked.checkedAt >= TRACKED_POLL_MS) {
      tracked = { isRunning: Boolean(context.countInFlight().tracked), checkedAt: performance.now() }
    }
    return tracked.isRunning
  }

  function mustWait(client: Client): boolean {
    const shareLeft = context.timeLeft() / timeAtFinishMs
    if (shareLeft > HANDLER_WAIT_SHARE) return handlers.areRunningFor(client) || isTrackedWorkRunning()
    // A client that never pauses has a quiet moment only once its new messages are no longer handled.
    handlers.isPastHalfTime = true
    return shareLeft > ACKNOWLEDGEMENT_WAIT_SHARE && handlers.oweAcknowledgementTo(client)
  }

  function close(client: Client): void {
    handlers.saidGoodbye(client)
    clients.close(client)
  }

  const staggeredClose = new StaggeredClose({ ...clients, close }, mustWait)

  return {
    ...clients.hooks,
    name,
    serves: true,
    attach(given) {
      context = given
      handlers = new MessageHandlers(context)
      clients.follow?.(handlers)
      clients.hooks.attach?.(context)
    },
    finish() {
      timeAtFinishMs = context.timeLeft()
      staggeredClose.begin(maxSpreadMs, context)
    },
    *inFlight() {
      yield* handlers.inFlight()
      yield* staggeredClose.inFlight()
    },
    abort() {
      if (appHasRead(context.aborting)) aborted = [...handlers.inFlight()]
    },
    cut() {
      staggeredClose.end()
      handlers.cut()
    },
    flush() {
      staggeredClose.end()
      return clients.hooks.flush?.(context)
    },
    lost: () => [...aborted, ...handlers.lost],
    stats: () => ({ closed: staggeredClose.closed, unanswered: staggeredClose.unanswered }),
  }
}
