import type { SendOutcomes } from './backlog.js'

/** A topic whose retries all failed gets no more retries for this long. */
const REST_MS = 500
/** A relay that has only failed for this long may be the one replica that cannot reach the broker. */
const CUT_OFF_MS = 1000
/**
 * With a backlog, the relay waits longer before it steps down, since good messages may lie behind a dead topic's, and a
 * pause delays them.
 */
const CUT_OFF_IN_BACKLOG_MS = 5000
/**
 * If this many messages of a topic fail their first try, or this many topics have such a message, the cause is an
 * outage and not a few bad messages.
 */
const MIN_OUTAGE_FAILURES = 5

/**
 * Infers the health of the broker and its topics from a relay's outcomes. The verdicts slow down retries, and never a
 * first try.
 */
export class BrokerHealth {
  readonly #restsUntil = new Map<string, number>()
  /** For each topic, the number of first tries that have failed since the last success on any topic. */
  readonly #failures = new Map<string, number>()
  #failingSince: number | undefined
  #lastFailure = 0

  note({ done, failed }: SendOutcomes): void {
    const now = performance.now()
    const sent = done.filter(({ state }) => state !== 'discarded')
    for (const { entry, retryIn } of failed) {
      if (retryIn === undefined) continue
      this.#failingSince ??= now
      this.#lastFailure = now
      if (entry.state === 'failing') this.#restsUntil.set(entry.topic, now + REST_MS)
      else this.#failures.set(entry.topic, (this.#failures.get(entry.topic) ?? 0) + 1)
    }
    if (sent.length === 0) return
    for (const { state, topic } of sent) if (state === 'failing') this.#restsUntil.delete(topic)
    this.#failures.clear()
    this.#failingSince = undefined
  }

  resting(): string[] {
    for (const [topic, until] of this.#restsUntil) if (until <= performance.now()) this.#restsUntil.delete(topic)
    return [...this.#restsUntil.keys()]
  }

  /** Whether a new message on this topic would most likely fail too. */
  isDown(topic: string): boolean {
    return Math.max(this.#failures.size, this.#failures.get(topic) ?? 0) >= MIN_OUTAGE_FAILURES
  }

  seemsCutOff(inBacklog: boolean): boolean {
    const minFailingMs = inBacklog ? CUT_OFF_IN_BACKLOG_MS : CUT_OFF_MS
    return this.#failingSince !== undefined && this.#lastFailure - this.#failingSince >= minFailingMs
  }

  steppedDown(): void {
    this.#failingSince = undefined
  }
}
