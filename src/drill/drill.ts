import { once, setMaxListeners } from 'node:events'
import { setTimeout as sleep } from 'node:timers/promises'
import { Cluster } from './cluster.js'
import { type Diagnosis, diagnose } from './diagnosis.js'
import { CannotRun } from './errors.js'
import { Load } from './load.js'
import { completePlan, type Plan, type PlanOptions } from './plan.js'
import type { ReplicaContext } from './replica.js'
import { Router } from './router.js'
import type { Timeline } from './timeline.js'

export interface DrillControls {
  /** Ends the drill early. It then rejects with the signal's reason. */
  signal?: AbortSignal
  onStep?: ReplicaContext['onStep']
}

export interface DrillResult extends Diagnosis {
  readonly plan: Plan
  readonly timeline: Timeline
}

/**
 * Takes a service through a rollout under load, and judges it. Rejects with `CannotRun` if there is nothing to judge.
 *
 * No replica outlives the promise, or `process.exit()`. A signal that nobody handles skips both, so the caller must
 * handle SIGINT and SIGTERM.
 */
export async function runDrill(options: PlanOptions, controls: DrillControls = {}): Promise<DrillResult> {
  if (process.platform === 'win32') throw new CannotRun('Windows has no SIGTERM to rehearse. Run the drill in WSL.')
  controls.signal?.throwIfAborted()
  const plan = completePlan(options)
  const timeline = await rehearse(plan, controls)
  return { plan, timeline, ...diagnose(timeline) }
}

async function rehearse(plan: Plan, { signal: interruption, onStep = () => {} }: DrillControls): Promise<Timeline> {
  const over = new AbortController()
  const { signal } = over
  setMaxListeners(Number.POSITIVE_INFINITY, signal)
  const fail = (error: unknown) => over.abort(error)
  interruption?.addEventListener('abort', () => fail(interruption.reason), { signal })

  const began = performance.now()
  const clock = () => performance.now() - began
  const router = new Router(plan.connections)
  const cluster = new Cluster(router, { plan, clock, onStep, fail }, signal)
  const load = new Load(plan, router, clock)

  const play = async () => {
    await cluster.start()
    signal.throwIfAborted()
    load.start()
    for (let round = 0; round < plan.rounds; round++) {
      await sleep(plan.warmUp, undefined, { signal })
      await cluster.rollOut()
    }
    await load.stop()
  }

  try {
    await Promise.race([once(signal, 'abort'), play().catch(fail)])
    signal.throwIfAborted()
  } finally {
    over.abort()
    await Promise.all([load.stop(), router.destroy(), cluster.destroy()])
  }
  return { replicas: cluster.replicas.map((replica) => replica.facts), requests: load.requests }
}
