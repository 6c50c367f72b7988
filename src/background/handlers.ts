import { causedBy, messageOf } from '../common/errors.js'
import type { ComponentContext } from '../lifecycle/component.js'
import { Tally } from './tally.js'

/**
 * Only `finished` may be acknowledged. `stopped` gave up at the signal, `abandoned` outlasted the budget, and `moved`
 * threw to say that it has settled the message itself.
 */
export type Outcome =
  | { kind: 'finished'; result: unknown }
  | { kind: 'failed'; error: unknown }
  | { kind: 'moved'; error: unknown }
  | { kind: 'stopped' }
  | { kind: 'abandoned' }

/** The rule that protects a message on every broker: run its handler, trust nothing after the abort, and count. */
export class Handlers<Message> {
  readonly tally = new Tally()
  readonly #name: string
  readonly #context: ComponentContext
  readonly #labelOf: (message: Message) => string
  /** The key ends the wait for the handler. It is not the message, since two messages may be equal. */
  readonly #running = new Map<(outcome: Outcome) => void, Message>()

  constructor(name: string, context: ComponentContext, labelOf: (message: Message) => string) {
    this.#name = name
    this.#context = context
    this.#labelOf = labelOf
  }

  /** Resolves when the handler ends or is cut, whatever it throws. */
  run(message: Message, handle: () => unknown, isMove?: (error: unknown) => boolean): Promise<Outcome> {
    return new Promise<Outcome>((resolve) => {
      const end = (outcome: Outcome) => {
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
    this.tally.failed++
    const problem = `${this.#name} failed on ${this.#labelOf(message)}: ${messageOf(err)}`
    this.#context.log.error(problem, { component: this.#name, err })
  }

  #judge(outcome: Outcome): Outcome {
    const { stopping, aborting } = this.#context
    if (outcome.kind === 'moved') return outcome
    // It may have swallowed the abort and returned with its work half done.
    if (aborting.aborted) return { kind: 'abandoned' }
    return outcome.kind === 'failed' && causedBy(stopping, outcome.error) ? { kind: 'stopped' } : outcome
  }

  #count(message: Message, outcome: Outcome): Outcome {
    if (outcome.kind === 'failed') this.countFailure(message, outcome.error)
    else if (outcome.kind === 'finished' || outcome.kind === 'abandoned') this.tally[outcome.kind]++
    return outcome
  }
}
