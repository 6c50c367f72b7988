import type { EventEmitter } from 'node:events'
import { wrapMethod } from '../../common/wrap-method.js'
import type { ComponentContext } from '../../lifecycle/component.js'
import type { PendingHandler } from '../../lifecycle/pending-handlers.js'
import { isPending, PendingHandlers } from '../../lifecycle/pending-handlers.js'
import type { GrpcHandler } from './internals.js'

/** Code 14 is UNAVAILABLE. */
const CUT_STATUS = { code: 14, details: 'The server has stopped' }

/**
 * Follows the app's handlers. A handler can outlive its HTTP/2 stream, and only a handler's call object or callback can
 * send a status to a call that is cut.
 */
export class RunningHandlers {
  /** Holds one function for each open call, which ends the call with UNAVAILABLE. */
  readonly #cutOpenCalls = new Set<() => void>()
  readonly #abandoned: PendingHandlers
  readonly #aborting: AbortSignal
  /** The path of each call that was running at the abort deadline, and was then answered with OK. */
  readonly succeededAfterAbort: string[] = []

  constructor(context: ComponentContext) {
    this.#abandoned = new PendingHandlers(context)
    this.#aborting = context.aborting
  }

  follow(handler: GrpcHandler, path: string): void {
    const { type } = handler
    wrapMethod(handler, 'func', (run, args) => {
      const [call, respond] = args as [EventEmitter, ((...reply: unknown[]) => void)?]
      const beganInTime = !this.#aborting.aborted
      let wasCut = false
      let abandoned: PendingHandler | undefined
      let result: unknown
      const cut = () => {
        wasCut = true
        if (respond) respond(CUT_STATUS)
        else call.emit('error', CUT_STATUS)
      }
      const answer = (...reply: unknown[]) => {
        abandoned?.end()
        const wasOpen = this.#cutOpenCalls.delete(cut)
        if (wasOpen && beganInTime && this.#aborting.aborted && !reply[0]) this.succeededAfterAbort.push(path)
        if (!wasCut) respond?.(...reply)
      }
      this.#cutOpenCalls.add(cut)
      call.once('cancelled', () => {
        const owesAnswer = type === 'unary' || (type === 'clientStream' && Reflect.get(call, 'readableEnded'))
        const wasOpen = this.#cutOpenCalls.delete(cut)
        // A streaming handler owes no answer, so only a promise can show that it is still at work.
        if (owesAnswer) abandoned = wasOpen ? this.#abandoned.add(path, [answer]) : undefined
        else if (isPending(result)) abandoned = this.#abandoned.addPromise(path, result)
        abandoned?.clientLeft()
      })
      if (!respond) call.once('close', () => this.#cutOpenCalls.delete(cut))
      result = respond ? run(call, answer) : run(call)
      return result
    })
  }

  abandoned(): Iterable<string> {
    return this.#abandoned.inFlight()
  }

  cut(): void {
    this.#abandoned.cut()
    for (const cut of this.#cutOpenCalls) cut()
    this.#cutOpenCalls.clear()
  }
}
