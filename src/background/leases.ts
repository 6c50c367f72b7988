import { messageOf } from '../common/errors.js'
import { plural } from '../common/text.js'
import type { ComponentContext } from '../lifecycle/component.js'
import { brokerTimeoutMs, callWithBatch } from './broker-call.js'
import type { QueueOptions } from './queue.js'

const CHECK_INTERVAL_MS = 50
/** Renewing at a third of the lease leaves time for several more tries. */
const RENEW_AT_FRACTION = 1 / 3
const RETRY_AT_FRACTION = 1 / 8

interface Lease {
  renewAt: number
  renewing: Promise<void> | undefined
}

/** Renews the lease of each message from its receipt until it is settled, also during the stop. */
export class Leases<Message> {
  readonly #queue: QueueOptions<Message>
  readonly #noun: string
  readonly #context: ComponentContext
  readonly #leases = new Map<Message, Lease>()
  #timer: NodeJS.Timeout | undefined

  constructor(queue: QueueOptions<Message>, noun: string, context: ComponentContext) {
    this.#noun = noun
    this.#queue = queue
    this.#context = context
  }

  hold(message: Message): void {
    const { lease } = this.#queue
    if (!lease) return
    this.#leases.set(message, {
      renewAt: performance.now() + lease.duration() * RENEW_AT_FRACTION,
      renewing: undefined,
    })
    this.#timer ??= setInterval(() => this.#renewDue(lease), CHECK_INTERVAL_MS).unref()
  }

  /**
   * Stops renewing the message, and returns any renewal under way. A release must wait for that renewal, which could
   * otherwise arrive later and hide the message again.
   */
  drop(message: Message): Promise<void> | undefined {
    const renewing = this.#leases.get(message)?.renewing
    this.#leases.delete(message)
    return renewing
  }

  dropAll(): void {
    this.#leases.clear()
  }

  #renewDue(lease: NonNullable<QueueOptions<Message>['lease']>): void {
    if (this.#leases.size === 0) {
      clearInterval(this.#timer)
      this.#timer = undefined
    }
    const now = performance.now()
    const due = [...this.#leases].filter(([, { renewAt, renewing }]) => !renewing && renewAt <= now)
    while (due.length > 0) {
      const batch = new Map(due.splice(0, this.#queue.batchSize ?? due.length))
      const renewing = this.#renew(lease, batch)
      for (const each of batch.values()) each.renewing = renewing
    }
  }

  async #renew(lease: NonNullable<QueueOptions<Message>['lease']>, batch: Map<Message, Lease>): Promise<void> {
    const { name } = this.#queue
    const messages = [...batch.keys()]
    const duration = lease.duration()
    const began = performance.now()
    const timeout = Math.min(brokerTimeoutMs(this.#context), Math.max(duration * RENEW_AT_FRACTION, 1000))
    let err: unknown = 'the broker rejected it'
    const rejected = await callWithBatch(timeout, (due, signal) => lease.renew(due, signal), messages).catch(
      (error) => {
        err = error
        return messages
      },
    )
    // A message that was acknowledged during the call has no lease left to renew.
    const failed = new Set(rejected.filter((message) => this.#leases.has(message)))
    for (const [message, each] of batch) {
      each.renewing = undefined
      each.renewAt = began + duration * (failed.has(message) ? RETRY_AT_FRACTION : RENEW_AT_FRACTION)
    }
    if (failed.size === 0) return
    const problem = `${name} cannot renew the lease of ${plural(failed.size, this.#noun)}, which may run twice: ${messageOf(err)}`
    this.#context.log.warn(problem, { component: name, err })
  }
}
