/** The SDK's default agent has 50 sockets, and deletes and renewals must never wait behind polls. */
const MAX_LONG_POLLS_PER_CLIENT = 40

const longPollsByClient = new WeakMap<object, { count: number }>()

/**
 * Tracks the receives that one consumer has open. Only one receive is a long poll, since more would find no message
 * sooner.
 */
export class Polls {
  readonly #open = new Set<{ endsAt: number }>()
  readonly #clientsLongPolls: { count: number }
  #hasLongPoll = false

  constructor(client: object) {
    this.#clientsLongPolls = longPollsByClient.get(client) ?? { count: 0 }
    longPollsByClient.set(client, this.#clientsLongPolls)
  }

  /** Calls `receive` with the seconds that it may wait, which are `wanted` or 0. */
  async run<Result>(wanted: number, receive: (waitSeconds: number) => Promise<Result>): Promise<Result> {
    const isLong = wanted > 0 && !this.#hasLongPoll && this.#clientsLongPolls.count < MAX_LONG_POLLS_PER_CLIENT
    const waitSeconds = isLong ? wanted : 0
    const poll = { endsAt: performance.now() + waitSeconds * 1000 }
    this.#open.add(poll)
    if (isLong) this.#countLongPoll(1)
    try {
      return await receive(waitSeconds)
    } finally {
      this.#open.delete(poll)
      if (isLong) this.#countLongPoll(-1)
    }
  }

  /** Returns the whole seconds after which no open receive can take a message. */
  secondsLeft(): number {
    const now = performance.now()
    return Math.max(0, ...[...this.#open].map(({ endsAt }) => Math.ceil(Math.max(endsAt - now, 0) / 1000) + 1))
  }

  #countLongPoll(change: 1 | -1): void {
    this.#hasLongPoll = change === 1
    this.#clientsLongPolls.count += change
  }
}
