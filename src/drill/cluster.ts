import { setTimeout as sleep } from 'node:timers/promises'
import { unusedPort } from './ports.js'
import { Replica, type ReplicaContext } from './replica.js'
import type { Router } from './router.js'

/** Starts and stops replicas, and tells the router, as Kubernetes does for a Deployment. */
export class Cluster {
  /** Every replica ever started. */
  readonly replicas: Replica[] = []
  readonly #router: Router
  readonly #context: ReplicaContext
  readonly #signal: AbortSignal

  constructor(router: Router, context: ReplicaContext, signal: AbortSignal) {
    this.#router = router
    this.#context = context
    this.#signal = signal
  }

  async start(): Promise<void> {
    await Promise.all(Array.from({ length: this.#context.plan.replicas }, () => this.#addReplica()))
  }

  /**
   * A rolling update with a surge of one and none unavailable. A terminating pod does not count toward the surge, so
   * the next replacement starts while the last old replica is still stopping.
   */
  async rollOut(): Promise<void> {
    const retiring: Promise<void>[] = []
    for (const old of this.replicas.slice(-this.#context.plan.replicas)) {
      await this.#addReplica()
      retiring.push(this.#retire(old).catch(this.#context.fail))
    }
    await Promise.all(retiring)
  }

  async destroy(): Promise<void> {
    await Promise.all(this.replicas.map((replica) => replica.discard()))
  }

  async #addReplica(): Promise<void> {
    const port = await unusedPort()
    // Nothing may start once the drill is over, or destroy() would miss it.
    this.#signal.throwIfAborted()
    const replica = new Replica(this.replicas.length + 1, port, this.#context)
    this.replicas.push(replica)
    await replica.untilReady(this.#signal)
    this.#router.add(replica.facts)
  }

  /** The signal and the removal begin together, and neither waits for the other. */
  async #retire(replica: Replica): Promise<void> {
    await Promise.all([replica.stop(), this.#removeLate(replica)])
  }

  async #removeLate(replica: Replica): Promise<void> {
    await sleep(this.#context.plan.lag, undefined, { signal: this.#signal })
    this.#router.remove(replica.facts)
    replica.record('removed')
  }
}
