import { pause } from '../common/wait.js'
import { backoff } from './backoff.js'

/** These tries take about half a minute while the service runs, and about a second once the stop has begun. */
const MAX_TRIES = { running: 10, stopping: 5 }
const PAUSE_MS = { first: 100, max: 10_000 }

interface BatcherOptions<Message> {
  /** Resolves to the messages that the broker rejected. */
  call(messages: Message[]): Promise<Message[]>
  readonly batchSize: number | undefined
  readonly stopping: AbortSignal
  /** Calls `send` once the messages that end together have been added. */
  schedule(send: () => void): void
  confirmed(messages: Message[]): void
  gaveUp(messages: Message[], error: unknown): void
}

/**
 * Passes messages to one kind of broker call in batches, and retries the messages that fail. No timer delays a batch. A
 * batch that is not full is sent as soon as no other call is under way, so a stop never waits for a batch to fill.
 */
export class Batcher<Message> {
  readonly #options: BatcherOptions<Message>
  readonly #waiting: Message[] = []
  #calls = 0
  #scheduled = false

  constructor(options: BatcherOptions<Message>) {
    this.#options = options
  }

  add(message: Message): void {
    this.#waiting.push(message)
    if (this.#scheduled) return
    this.#scheduled = true
    this.#options.schedule(this.sendWaiting)
  }

  readonly sendWaiting = () => {
    this.#scheduled = false
    const { batchSize } = this.#options
    while (this.#waiting.length >= (this.#calls > 0 ? (batchSize ?? 1) : 1)) {
      this.#send(this.#waiting.splice(0, batchSize ?? this.#waiting.length))
    }
  }

  async #send(batch: Message[]): Promise<void> {
    const { call, stopping, confirmed, gaveUp } = this.#options
    for (let messages = batch, tries = 1; ; tries++) {
      let error: unknown
      let rejected = messages
      this.#calls++
      try {
        rejected = await call(messages)
      } catch (thrown) {
        error = thrown
      }
      this.#calls--
      this.sendWaiting()
      if (rejected.length === 0) return confirmed(messages)
      const failed = new Set(rejected)
      confirmed(messages.filter((message) => !failed.has(message)))
      messages = messages.filter((message) => failed.has(message))
      if (tries >= MAX_TRIES[stopping.aborted ? 'stopping' : 'running']) {
        return gaveUp(messages, error ?? new Error('the broker rejected them'))
      }
      await pause(backoff(tries, PAUSE_MS.first, PAUSE_MS.max), stopping.aborted ? undefined : stopping)
    }
  }
}
