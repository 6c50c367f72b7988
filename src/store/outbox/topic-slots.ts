import type { BacklogEntry } from './backlog.js'

/** A slot is room for one open send. A send that has been open this long counts against its own topic's slots alone. */
export const SLOW_SEND_MS = 250
/** A send has hung once it has been open this many times as long as its topic's last success took. */
const HUNG_FACTOR = 4
/** A topic's hung sends hold no more payload than this. Further hung sends keep their slots. */
const MAX_HUNG_BYTES = 32 * 1024 * 1024

/** A quick send counts against the slots of every topic, a slow one against its own topic's, and a hung one against none. */
export type Pace = 'quick' | 'slow' | 'hung'

export interface TimedSend {
  readonly began: number
  readonly entry: BacklogEntry
  pace: Pace
}

/**
 * Counts one topic's sends that are not quick. A topic that is merely slow keeps to its slots, since more sends would
 * overload it. A send that has hung gives its slot up, so that other keys go on.
 */
export class TopicSlots {
  readonly #maxHungSends: number
  #slowSends = 0
  #hungSends = 0
  #hungBytes = 0
  #lastSuccessAt = 0
  #lastSuccessMs = 0

  constructor(maxHungSends: number) {
    this.#maxHungSends = maxHungSends
  }

  get taken(): number {
    return this.#slowSends
  }

  get isUnused(): boolean {
    return this.#slowSends + this.#hungSends === 0
  }

  /** Brings the pace of a send up to date, once the send has been open for `SLOW_SEND_MS`. */
  age(send: TimedSend, now: number): void {
    if (send.pace === 'quick') {
      send.pace = 'slow'
      this.#slowSends++
    }
    if (send.pace === 'hung' || !this.#hasHung(send, now)) return
    if (this.#hungSends >= this.#maxHungSends || this.#hungBytes + send.entry.bytes > MAX_HUNG_BYTES) return
    send.pace = 'hung'
    this.#slowSends--
    this.#hungSends++
    this.#hungBytes += send.entry.bytes
  }

  end({ began, entry, pace }: TimedSend, succeeded: boolean): void {
    if (pace === 'slow') this.#slowSends--
    if (pace === 'hung') {
      this.#hungSends--
      this.#hungBytes -= entry.bytes
    }
    if (!succeeded) return
    this.#lastSuccessAt = performance.now()
    this.#lastSuccessMs = this.#lastSuccessAt - began
  }

  #hasHung({ began, entry }: TimedSend, now: number): boolean {
    // If no send has succeeded since this retry began, the broker may be down, and more retries would only pile up in
    // its client.
    if (entry.state === 'failing' && this.#lastSuccessAt < began) return false
    return now - began >= HUNG_FACTOR * this.#lastSuccessMs
  }
}
