import type { EventEmitter } from 'node:events'
import type { ComponentContext } from '../../lifecycle/component.js'
import type { PendingHandler } from '../../lifecycle/pending-handlers.js'
import { isPending, PendingHandlers } from '../../lifecycle/pending-handlers.js'
import type { Handler } from './internals.js'

const CUT = { code: 14, details: 'The server has stopped' }

/** Follows the app's handlers, which can outlive their HTTP/2 streams and are the only way to send a status. */
export class RunningHandlers {
  readonly #cutters = new Set<() => void>()
  readonly #abandoned: PendingHandlers
  readonly #aborting: AbortSignal
  /** The path of each call that was running at the abort deadline, and was then answered with OK. */
  readonly succeededAfterAbort: string[] = []

  constructor(context: ComponentContext) {
    this.#abandoned = new PendingHandlers(context)
    this.#aborting = context.aborting
  }

  follow(handler: Handler, path: string): void {
    const { func, type } = handler
    handler.func = (call: EventEmitter, respond) => {
      const beganInTime = !this.#aborting.aborted
      let wasCut = false
      let abandoned: PendingHandler | undefined
      let result: unknown
      const cut = () => {
        wasCut = true
        if (respond) respond(CUT)
        else call.emit('error', CUT)
      }
      const answer = (...reply: unknown[]) => {
        abandoned?.end()
        const wasOpen = this.#cutters.delete(cut)
        if (wasOpen && beganInTime && this.#aborting.aborted && !reply[0]) this.succeededAfterAbort.push(path)
        if (!wasCut) respond?.(...reply)
      }
      this.#cutters.add(cut)
      call.once('cancelled', () => {
        const owesAnswer = type === 'unary' || (type === 'clientStream' && Reflect.get(call, 'readableEnded'))
        const wasOpen = this.#cutters.delete(cut)
        // A streaming handler owes no answer, so only a promise can show that it is still at work.
        if (owesAnswer) abandoned = wasOpen ? this.#abandoned.add(path, [answer]) : undefined
        else if (isPending(result)) abandoned = this.#abandoned.addPromise(path, result)
        abandoned?.clientLeft()
      })
      if (!respond) call.once('close', () => this.#cutters.delete(cut))
      result = respond ? func.call(handler, call, answer) : func.call(handler, call)
      return result
    }
  }

  abandoned(): Iterable<string> {
    return this.#abandoned.inFlight()
  }

  cut(): void {
    this.#abandoned.cut()
    for (const cut of this.#cutters) cut()
    this.#cutters.clear()
  }
}
