import { setImmediate as nextTurn, setTimeout as sleep } from 'node:timers/promises'
import { CannotRun } from '../errors.js'
import type { Router } from '../load/router.js'
import { graceAfterSignal } from '../plan.js'
import type { ReplicaFacts } from '../timeline.js'
import { originOf, unusedPort } from './ports.js'
import type { ProbePaths } from './probes.js'
import { DrillReplica, type ReplicaContext } from './replica.js'

/** Starts and stops replicas, and tells the router, as the platform does. */
export class Cluster {
  /** Every replica that was started, including the replicas that have exited. */
  readonly #replicas: DrillReplica[] = []
  /** The replicas that have not been told to stop. A successor takes its predecessor's index. */
  readonly #serving: DrillReplica[] = []
  readonly #router: Router
  readonly #context: ReplicaContext
  #probePaths: ProbePaths | undefined

  constructor(router: Router, context: ReplicaContext) {
    this.#router = router
    this.#context = context
  }

  get facts(): ReplicaFacts[] {
    return this.#replicas.map((replica) => replica.facts)
  }

  serving(index: number): DrillReplica {
    return this.#serving[index] as DrillReplica
  }

  /** How long the newest replica has been ready. */
  newestReplicaAge(): number {
    return this.#context.clock() - (this.#replicas.at(-1)?.facts.at.ready ?? 0)
  }

  async start(): Promise<void> {
    await Promise.all(Array.from({ length: this.#context.plan.replicas }, (_, index) => this.#startAt(index)))
  }

  /**
   * A rolling update with a surge of one and none unavailable. A terminating replica does not count toward the surge,
   * so the next replacement starts while the last old one is still stopping.
   */
  async rollOut(): Promise<void> {
    const { plan, signal, fail } = this.#context
    const retiring: Promise<void>[] = []
    for (const [index, old] of [...this.#serving].entries()) {
      await this.#startAt(index)
      // Nothing shows when a worker is ready, so the new worker gets some time before the old one stops.
      if (plan.target.kind === 'worker') await sleep(plan.warmUp / 2, undefined, { signal })
      retiring.push(this.#retire(old).catch(fail))
    }
    await Promise.all(retiring)
  }

  async crash(victim: DrillReplica): Promise<void> {
    const gone = victim.crash()
    this.#router.remove(victim.facts.id)
    await gone
    // What a crash leaves behind can keep the successor from starting. That is a finding, not the end of the drill.
    const failure = new AbortController()
    const fail = (error: unknown) => {
      const successor = this.#replicas.find(({ facts }) => facts.replaces === victim.facts.id)
      if (failure.signal.aborted) return
      if (!(error instanceof CannotRun) || !successor) return this.#context.fail(error)
      successor.facts.failedToRestart = true
      this.#router.remove(successor.facts.id)
      failure.abort()
      successor.discard()
    }
    const signal = AbortSignal.any([this.#context.signal, failure.signal])
    await this.#startAt(this.#serving.indexOf(victim), { ...this.#context, signal, fail }).catch(fail)
  }

  async destroy(): Promise<void> {
    if (this.#serving.length > 0) this.#context.note('stopping the last replicas')
    await Promise.all(this.#replicas.map((replica) => replica.discard()))
  }

  async #startAt(index: number, context = this.#context): Promise<void> {
    const { plan, signal } = context
    const port = plan.target.kind !== 'worker' ? await unusedPort() : 0
    // Nothing may start once the drill is over, or destroy() would miss it.
    signal.throwIfAborted()
    const replaces = this.#serving[index]?.facts.id
    const replica = new DrillReplica({ id: this.#replicas.length + 1, port, replaces }, context)
    this.#replicas.push(replica)
    this.#probePaths = await replica.untilReady(this.#probePaths)
    signal.throwIfAborted()
    this.#serving[index] = replica
    if (port > 0) this.#router.add(replica.facts.id, originOf(port))
  }

  /**
   * Stops a replica and removes it from the router, in the platform's order. The later of these two events is timed
   * from the earlier, so that a slow drill cannot shorten the time between them.
   */
  async #retire(replica: DrillReplica): Promise<void> {
    const { plan, signal } = this.#context
    // A hook that outlasts the grace period is cut there.
    const preStop = Math.min(plan.preStop, plan.grace)
    const wait = async (ms: number) => ms > 0 && sleep(ms, undefined, { signal })
    const stop = () => replica.stop(graceAfterSignal(plan))

    replica.record('stopping')
    if (plan.target.kind === 'worker') return wait(preStop).then(stop)
    const unready = replica.watchProbes()
    if (plan.removeOn === 'readiness') {
      await Promise.all([wait(preStop).then(stop), unready.then(() => this.#remove(replica, plan.lag))])
    } else if (plan.platform === 'ecs' && !plan.signalFirst) {
      await this.#remove(replica, plan.lag)
      // ECS waits out a deregistration delay, 300 s by default. Once the replica is idle, more waiting shows nothing.
      await this.#router.untilIdle(replica.facts.id, signal)
      await stop()
    } else if (preStop >= plan.lag) {
      await this.#remove(replica, plan.lag)
      await wait(preStop - plan.lag)
      await stop()
    } else {
      await wait(preStop)
      await Promise.all([stop(), this.#remove(replica, plan.lag - preStop)])
    }
  }

  async #remove(replica: DrillReplica, lag: number): Promise<void> {
    const { clock, signal } = this.#context
    replica.facts.removalDue = clock() + lag
    await sleep(lag, undefined, { signal })
    // Requests that a stall held back are sent first, or the end of the lag would go untested.
    await nextTurn()
    this.#router.remove(replica.facts.id)
    replica.record('removed')
  }
}
