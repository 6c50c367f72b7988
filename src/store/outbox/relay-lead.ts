import { randomUUID } from 'node:crypto'
import { callBroker } from '../../background/broker-call.js'
import type { OutboxBacklog } from './backlog.js'

/** After the leader is killed, messages wait this long for another relay. */
const LEASE_MS = 10_000
const RENEW_AFTER_MS = 2000
/** A standby asks less often than a leader polls. */
const STANDBY_POLL_MS = 500

/** Bounds a call to the database, since an answer that takes longer than a lease is of no use. */
export const withinLease = <Result>(call: () => Promise<Result>) => callBroker(LEASE_MS, call)

/**
 * One relay's claim to be the leader, which alone sends. Each unbroken period in the lead is a term with a name of its
 * own. So a batch that was read before another relay led is never recorded, even if this relay has won the lead back.
 */
export class RelayLead<Tx> {
  readonly #id = randomUUID()
  readonly #backlog: OutboxBacklog<Tx>
  #term: string | undefined
  #terms = 0
  /**
   * The end of the lease. It is counted from before the request, so the lease runs out here no later than in the
   * database.
   */
  #heldUntil = 0
  #askAt = 0
  #asking: Promise<void> | undefined

  constructor(backlog: OutboxBacklog<Tx>) {
    this.#backlog = backlog
  }

  /** The name of the current term, or undefined if this relay does not lead now. */
  get term(): string | undefined {
    return performance.now() < this.#heldUntil ? this.#term : undefined
  }

  /** Takes or renews the lead, if that is due. */
  async refresh({ now = false } = {}): Promise<void> {
    if (!now && performance.now() < this.#askAt) return
    this.#asking ??= this.#ask().finally(() => {
      this.#asking = undefined
    })
    await this.#asking
  }

  /** Drops the current term. The next `refresh` begins a new term, if the lead is free. */
  endTerm(): void {
    this.#term = undefined
    this.#askAt = 0
  }

  async resign(): Promise<void> {
    await this.#asking?.catch(() => {})
    const term = this.#term
    this.endTerm()
    if (term) await withinLease(() => this.#backlog.resign(term))
  }

  async #ask(): Promise<void> {
    const asked = performance.now()
    const current = this.#term
    const term = current ?? `${this.#id}:${++this.#terms}`
    const leads = await withinLease(() =>
      current ? this.#backlog.renewLead(term, LEASE_MS) : this.#backlog.takeLead(this.#id, term, LEASE_MS),
    )
    // A renewal must not revive a term that was ended meanwhile.
    if (this.#term !== current) return
    this.#term = leads ? term : undefined
    this.#heldUntil = asked + LEASE_MS
    this.#askAt = asked + (leads ? RENEW_AFTER_MS : STANDBY_POLL_MS)
  }
}
