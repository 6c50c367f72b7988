import type { EventEmitter } from 'node:events'
import { giveUpTime, MOST_REMEMBERED } from '../../http/abandoned.js'
import type { ComponentContext } from '../../lifecycle/component.js'
import type { Handler } from './internals.js'

export const UNAVAILABLE = 14
const CUT = { code: UNAVAILABLE, details: 'The server has stopped' }

/** Follows the app's handlers, which can outlive their HTTP/2 streams and are the only way to send a status. */
export class RunningHandlers {
  readonly #context: ComponentContext
  readonly #cutters = new Set<() => void>()
  /** Handlers that have their whole request, and whose client has left. They may still use the database, but some never answer. */
  readonly #abandoned = new Map<EventEmitter, { path: string; giveUpAt: number }>()

  constructor(context: ComponentContext) {
    this.#context = context
  }

  follow(handler: Handler, path: string): void {
    const { func, type } = handler
    handler.func = (call: EventEmitter, respond) => {
      const cut = () => (respond ? respond(CUT) : call.emit('error', CUT))
      this.#cutters.add(cut)
      const owesAnswer = () => type === 'unary' || (type === 'clientStream' && Reflect.get(call, 'readableEnded'))
      const onCancelled = () => {
        if (this.#cutters.delete(cut) && owesAnswer()) this.#abandon(call, path)
      }
      call.once('cancelled', onCancelled)
      if (!respond) {
        call.once('close', () => this.#cutters.delete(cut))
        return func.call(handler, call)
      }
      return func.call(handler, call, (...answer) => {
        this.#abandoned.delete(call)
        if (this.#cutters.delete(cut)) respond(...answer)
      })
    }
  }

  *abandoned(): Iterable<string> {
    if (this.#context.aborting.aborted) return
    const now = performance.now()
    for (const { path, giveUpAt } of this.#abandoned.values()) if (giveUpAt > now) yield `${path} (client left)`
  }

  cut(): void {
    for (const cut of this.#cutters) cut()
    this.#cutters.clear()
  }

  #abandon(call: EventEmitter, path: string): void {
    this.#abandoned.set(call, { path, giveUpAt: giveUpTime(this.#context) })
    for (const oldest of this.#abandoned.keys()) {
      if (this.#abandoned.size <= MOST_REMEMBERED) break
      this.#abandoned.delete(oldest)
    }
  }
}
