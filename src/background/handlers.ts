import { causedBy, messageOf } from '../common/errors.js'
import type { ComponentContext } from '../lifecycle/component.js'

/** The counts that every consumer puts in the report. */
class ConsumerCounts {
  /** Handlers that returned in time. */
  finished = 0
  /** Handlers that threw. */
  failed = 0
  /** Acknowledgements that the broker has confirmed. */
  acknowledged = 0
  /** Messages handed back for another try, after a failure or unstarted. */
  released = 0
  /** Handlers that outlasted the budget. */
  abandoned = 0

  withLag(lag: number | undefined): Record<string, number> {
    const { finished, failed, acknowledged, released, abandoned } = this
    return { finished, failed, acknowledged, released, abandoned, ...(lag !== undefined && { lag }) }
  }
}

/**
 * How a handler ended. Only the message of a `finished` handler may be acknowledged. A `stopped` handler gave up at the
 * signal, an `abandoned` handler outlasted the budget, and a `moved` handler threw to say that it has settled the
 * message itself.
 */
export type HandlerOutcome =
  | { kind: 'finished'; result: unknown }
  | { kind: 'failed'; error: unknown }
  | { kind: 'moved'; error: unknown }
  | { kind: 'stopped' }
  | { kind: 'abandoned' }

/**
 * Runs and counts handlers, for every broker. A handler that ends after `aborting` is abandoned, whatever it returns.
 */
export class HandlerRunner<Message> {
  readonly counts = new ConsumerCounts()
  readonly #name: string
  readonly #context: ComponentContext
  readonly #labelOf: (message: Message) => string
  /**
   * Each key is the function that ends the wait for one handler. The message cannot be the key, since two messages may
   * be equal.
   */
  readonly #running = new Map<(outcome: HandlerOutcome) => void, Message>()

  constructor(name: string, context: ComponentContext, labelOf: (message: Message) => string) {
    this.#name = name
    this.#context = context
    this.#labelOf = labelOf
  }

  /** Resolves when the handler ends or is cut, whatever it throws. */
  run(message: Message, handle: () => unknown, isMove?: (error: unknown) => boolean): Promise<HandlerOutcome> {
    return new Promise<HandlerOutcome>((resolve) => {
      const end = (outcome: HandlerOutcome) => {
        if (this.#running.delete(end)) resolve(this.#judge(outcome))
      }
      this.#running.set(end, message)
      // The extra turn keeps a handler that throws synchronously from re-entering the loop that started it.
      const handling = (async () => handle())()
      handling.then(
        (result) => end({ kind: 'finished', result }),
        (error) => end({ kind: isMove?.(error) ? 'moved' : 'failed', error }),
      )
    }).then((outcome) => this.#count(message, outcome))
  }

  running(): Iterable<Message> {
    return this.#running.values()
  }

  *inFlight(): Iterable<string> {
    for (const message of this.#running.values()) yield this.#labelOf(message)
  }

  /** Abandons the running handlers. They run on until the exit, but their outcomes are ignored. */
  cut(): void {
    for (const end of this.#running.keys()) end({ kind: 'abandoned' })
  }

  countFailure(message: Message, err: unknown): void {
    this.counts.failed++
    const problem = `${this.#name} failed on ${this.#labelOf(message)}: ${messageOf(err)}`
    this.#context.log.error(problem, { component: this.#name, err })
  }

  #judge(outcome: HandlerOutcome): HandlerOutcome {
    const { stopping, aborting } = this.#context
    if (outcome.kind === 'moved') return outcome
    // The handler may have caught the abort and returned with its work half done.
    if (aborting.aborted) return { kind: 'abandoned' }
    return outcome.kind === 'failed' && causedBy(stopping, outcome.error) ? { kind: 'stopped' } : outcome
  }

  #count(message: Message, outcome: HandlerOutcome): HandlerOutcome {
    if (outcome.kind === 'failed') this.countFailure(message, outcome.error)
    else if (outcome.kind === 'finished' || outcome.kind === 'abandoned') this.counts[outcome.kind]++
    return outcome
  }
}

/** Names a message in logs and in the report. */
export function labelFor(id: string | undefined, noun = 'message'): string {
  return id === undefined ? `a ${noun}` : `${noun} ${id}`
}
