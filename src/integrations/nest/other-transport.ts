import { setTimeout as sleep } from 'node:timers/promises'
import { LameduckError } from '../../common/errors.js'
import type { Component, ComponentContext } from '../../lifecycle/component.js'
import { RunningCalls } from './calls.js'
import { patch } from './internals.js'
import { type Transport, wrapHandlers } from './transport.js'

const POLL_MS = 5

/**
 * Returns the part for a transport that offers only `close()`. Closing ends replies as well as deliveries, so the part
 * first waits until the running handlers have ended and no reply is owed. With `serves`, a router sends to the
 * transport, and the wait begins only after the drain.
 */
export function otherTransport(transport: Transport, { serves }: { serves: boolean }): Component {
  const events = new RunningCalls()
  const messages = new RunningCalls()
  let started = false
  let state: 'open' | 'closing' | 'closed' = 'open'

  async function closeWhenIdle(context: ComponentContext): Promise<void> {
    const earlier = [...events.running, ...messages.running]
    // A steady flow of messages leaves no idle moment. Half of the time is kept for the handlers that run at the close.
    const reserved = context.timeLeft() / 2
    const mustWait = () =>
      earlier.some((call) => events.running.has(call) || messages.running.has(call)) ||
      (messages.running.size > 0 && context.timeLeft() > reserved)
    while (mustWait()) await sleep(POLL_MS)

    const unanswered = new Set(messages.labels())
    await transport.close()
    for (const label of messages.labels()) unanswered.add(label)
    if (unanswered.size === 0) return
    const problem = `the transport closed during ${[...unanswered].join(', ')}, so replies may have been lost`
    throw new LameduckError('LAMEDUCK_REPLY_LOST', problem)
  }

  function beginClosing(context: ComponentContext): void {
    if (state !== 'open') return
    state = 'closing'
    closeWhenIdle(context)
      .catch(context.fail)
      .then(() => {
        state = 'closed'
      })
  }

  return {
    name: 'microservice',
    serves,
    attach(context) {
      wrapHandlers(transport, ({ label, isEvent, run }) => {
        if (serves) context.requestArrived()
        return (isEvent ? events : messages).follow(label, run)
      })
      let closed: unknown
      // Nest closes the transport again with the app, which not every transport allows.
      patch('@nestjs/microservices', transport, 'close', (close) => {
        if (!context.stopping.aborted || !closed) closed = Promise.resolve(close())
        return closed
      })
    },
    start() {
      started = true
    },
    announce(context) {
      // During start-up the transport may be about to listen, so it closes in the finish phase, which waits for
      // start-up.
      if (started && !serves) beginClosing(context)
    },
    finish: beginClosing,
    *inFlight() {
      yield* events.labels()
      yield* messages.labels()
      if (state === 'closing' && events.running.size + messages.running.size === 0) yield 'close'
    },
    cut() {
      events.cut()
      messages.cut()
    },
  }
}
