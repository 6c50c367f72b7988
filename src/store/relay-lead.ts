import { randomUUID } from 'node:crypto'
import type { Outbox } from './outbox.js'

/** A killed relay's messages wait this long. */
const LEASE = 10_000
const RENEW_AFTER = 2000
/** A standby asks less often than a leader polls. */
const ASK_EVERY = 500

/** One relay's claim to be the one that sends. */
export class Lead<Tx> {
  readonly owner = randomUUID()
  readonly #outbox: Outbox<Tx>
  /** Counted from before the request, so it runs out here no later than in the database. */
  #heldUntil = 0
  #askAt = 0
  #asking: Promise<void> | undefined

  constructor(outbox: Outbox<Tx>) {
    this.#outbox = outbox
  }

  get held(): boolean {
    return performance.now() < this.#heldUntil
  }

  /** Takes or renews the lead, if that is due. */
  async refresh({ now = false } = {}): Promise<void> {
    if (!now && performance.now() < this.#askAt) return
    this.#asking ??= this.#ask().finally(() => {
      this.#asking = undefined
    })
    await this.#asking
  }

  lose(): void {
    this.#heldUntil = 0
    this.#askAt = 0
  }

  async resign(): Promise<void> {
    await this.#asking?.catch(() => {})
    if (!this.held) return
    this.lose()
    await this.#outbox.resign(this.owner)
  }

  async #ask(): Promise<void> {
    const asked = performance.now()
    const leads = await this.#outbox.lead(this.owner, LEASE)
    this.#heldUntil = leads ? asked + LEASE : 0
    this.#askAt = asked + (leads ? RENEW_AFTER : ASK_EVERY)
  }
}
