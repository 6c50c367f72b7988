import { setTimeout as sleep } from 'node:timers/promises'
import { CannotRun } from './errors.js'
import type { Router } from './load/router.js'
import type { DrillMode, DrillPlan } from './plan.js'
import { seededRandom } from './random.js'
import type { Cluster } from './replicas/cluster.js'
import { runShell } from './shell.js'
import type { DrillClock, DrillTimeline } from './timeline.js'

const DEPLOY_TIMEOUT_MS = 1_800_000
/** Load goes on after the deploy, since `kubectl rollout status` returns while the last old pods are still stopping. */
const LOAD_AFTER_DEPLOY_MS = 15_000

interface ScenarioContext {
  readonly plan: DrillPlan
  readonly cluster: Cluster
  readonly router: Router
  readonly clock: DrillClock
  readonly signal: AbortSignal
  readonly skipGrace: AbortSignal | undefined
  note(text: string): void
}

/** For each mode, what the drill does to the service under load once the baseline has ended. */
export const SCENARIOS: Record<DrillMode, (context: ScenarioContext) => Promise<DrillTimeline['deploy']>> = {
  async rollout({ plan, cluster, signal }) {
    for (let round = 0; round < plan.rounds; round++) {
      await cluster.rollOut()
      // The newest replica needs its share of steady load too, or its start would go unobserved.
      await sleep(Math.max(plan.warmUp - cluster.newestReplicaAge(), 0), undefined, { signal })
    }
    return undefined
  },

  async crash({ plan, cluster, router, signal }) {
    const random = seededRandom(plan.seed, 'kills')
    // A worker counts as ready before it has even connected, so it gets longer to pick up work.
    const minPause = plan.warmUp * (plan.target.kind !== 'worker' ? 0.1 : 0.5)
    const pause = () => sleep(minPause + random() * plan.warmUp * 0.4, undefined, { signal })
    for (let kill = 0; kill < plan.kills && !cluster.facts.some((facts) => facts.failedToRestart); kill++) {
      const victim = cluster.serving(Math.floor(random() * plan.replicas))
      const progress = random()
      if (plan.target.kind !== 'worker') await router.untilMidRequest(victim.facts.id, progress)
      await cluster.crash(victim)
      await pause()
    }
    return undefined
  },

  async live({ plan, clock, signal, skipGrace, note }) {
    note('running the deploy command')
    const began = clock()
    const options = { timeout: DEPLOY_TIMEOUT_MS, signal, skipGrace, deploys: true }
    const { problem, output } = await runShell(plan.target.kind === 'url' ? plan.target.deploy : '', plan, options)
    if (problem) throw new CannotRun(`The deploy command ${problem}.`, output)
    const ended = clock()
    note('the deploy command is done, and load goes on while old replicas stop')
    await sleep(plan.settle ?? Math.min(plan.grace, LOAD_AFTER_DEPLOY_MS), undefined, { signal })
    return { began, ended, output }
  },
}
