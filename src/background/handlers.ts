import { causedBy, messageOf } from '../common/errors.js'
import type { ComponentContext } from '../lifecycle/component.js'

/** What every consumer puts in the report. */
export class ConsumerCounts {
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
 * Only `finished` may be acknowledged. `stopped` gave up at the signal, `abandoned` outlasted the budget, and `moved`
 * threw to say that it has settled the message itself.
 */
export type HandlerOutcome =
  | { kind: 'finished'; result: unknown }
  | { kind: 'failed'; error: unknown }
  | { kind: 'moved'; error: unknown }
  | { kind: 'stopped' }
  | { kind: 'abandoned' }

/** The rule that protects a message on every broker: run its handler, trust nothing after the abort, and count. */
export class HandlerRunner<Message> {
  readonly counts = new ConsumerCounts()
  readonly #name: string
  readonly #context: ComponentContext
  readonly #labelOf: (message: Message) => string
  /** The key ends the wait for the handler. It is not the message, since two messages may be equal. */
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

  /** The handlers run on until the exit, but whatever they do now counts for nothing. */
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
    // It may have swallowed the abort and returned with its work half done.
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
