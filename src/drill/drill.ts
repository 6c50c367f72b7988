// The drill takes a service through a rollout, crashes or a live deploy under load, and names the cause of every loss.
//
// It works in three steps, which share only data:
// 1. Record. plan.ts says what to do. replicas/ runs the service, load/ and sessions/ send it traffic, and scenarios.ts
//    replaces or kills the replicas. The result is a timeline (timeline.ts), from which secrets.ts redacts the secrets.
// 2. Judge. diagnosis/ turns the timeline into findings and a verdict (result.ts), with no I/O.
// 3. Report. reports/ renders the result for a terminal, or as JSON, JUnit or HTML.

import { once, setMaxListeners } from 'node:events'
import { setTimeout as sleep } from 'node:timers/promises'
import { diagnose } from './diagnosis/diagnose.js'
import { settleEffects } from './effects.js'
import { CannotRun } from './errors.js'
import { Ids } from './ids.js'
import { Load } from './load/load.js'
import { Router } from './load/router.js'
import { feedSender, httpSender } from './load/senders.js'
import { warmUp } from './load/warm-up.js'
import { completePlan, type DrillPlan, modeOf, type PlanOptions } from './plan.js'
import { Cluster } from './replicas/cluster.js'
import { restoreRefusals } from './replicas/forwarder.js'
import type { DrillResult } from './result.js'
import { SCENARIOS } from './scenarios.js'
import { redactorFor, setupOf, withoutSecrets } from './secrets.js'
import { Sessions } from './sessions/sessions.js'
import { imageOf } from './target.js'
import type { DrillTimeline, ReplicaFacts, Step } from './timeline.js'

const TICK_MS = 250

export interface Observer {
  step(step: Step, replica: ReplicaFacts): void
  note(text: string): void
  tick(counts: { elapsed: number; sent: number; failed: number }): void
}

interface DrillControls {
  /** Ends the drill early. `runDrill` then rejects with the signal's reason. */
  signal?: AbortSignal
  /** Once this signal has aborted, whatever the drill stops at its end gets SIGKILL with no grace period. */
  skipGrace?: AbortSignal
  observer?: Partial<Observer>
}

/**
 * Takes a service through a rollout or crashes under load, and judges it. Rejects with `CannotRun` if there is nothing
 * to judge.
 *
 * No replica outlives the promise. If this process ends first, a watchdog stops them.
 */
export async function runDrill(options: PlanOptions, controls: DrillControls = {}): Promise<DrillResult> {
  if (process.platform === 'win32') throw new CannotRun('Windows has no SIGTERM to rehearse. Run the drill in WSL.')
  controls.signal?.throwIfAborted()
  const plan = completePlan(options)
  const redact = redactorFor(plan)
  const observer: Partial<Observer> = {
    // This callback runs just before each signal, so it saves time by redacting only what a progress line shows.
    step: (step, replica) =>
      controls.observer?.step?.(step, { ...replica, readyPath: replica.readyPath && redact(replica.readyPath) }),
    note: (text) => controls.observer?.note?.(redact(text)),
    tick: (counts) => controls.observer?.tick?.(counts),
  }
  const observed = await recordTimeline(plan, { ...controls, observer }).catch((error) => {
    throw error instanceof CannotRun ? new CannotRun(redact(error.message), redact(error.output)) : error
  })
  const timeline = withoutSecrets(observed, redact)
  const setup = setupOf({ ...plan, rate: timeline.load.rate })
  return { setup, ...diagnose(timeline, setup) }
}

async function recordTimeline(
  plan: DrillPlan,
  { signal: interruption, skipGrace, observer = {} }: DrillControls,
): Promise<DrillTimeline> {
  const finished = new AbortController()
  const { signal } = finished
  setMaxListeners(0, signal)
  const fail = (error: unknown) => finished.abort(error)
  interruption?.addEventListener('abort', () => fail(interruption.reason), { signal })

  const began = performance.now()
  const clock = () => performance.now() - began
  const note = (text: string) => observer.note?.(text)
  const onStep = (step: Step, replica: ReplicaFacts) => observer.step?.(step, replica)
  const ids = new Ids()
  const router = new Router(plan)
  const cluster = new Cluster(router, { plan, clock, onStep, note, fail, signal, skipGrace })
  const { target } = plan
  const sessions = new Sessions({ plan, router, clock, signal, fail })
  const routed = plan.requests.length > 0 ? httpSender(plan, router) : sessions.sender
  const sender = target.kind === 'worker' ? feedSender(target.feed, plan, signal) : routed
  const load = new Load({ plan, sender, ids, clock, signal, fail })
  const ticker = setInterval(() => observer.tick?.({ elapsed: clock(), sent: load.sent, failed: load.failed }), TICK_MS)

  async function run(): Promise<DrillTimeline> {
    if (target.kind === 'url') router.add(0, target.origin)
    else await cluster.start()
    await sessions.start(load)
    await warmUp(load, plan, signal, note)
    if (target.kind === 'url') await requireAnswer(target.origin, load, signal)
    const deploy = await SCENARIOS[modeOf(plan)]({ plan, cluster, router, clock, signal, skipGrace, note })
    await sessions.settle(cluster.facts)
    const loadFacts = await load.stop()
    const sessionFacts = await sessions.close()
    if (plan.effects.length > 0) note('waiting for the effects to settle')
    // The replicas are still running: effects may trail their requests.
    const effects = plan.effects.length > 0 ? await settleEffects(plan, ids, clock, signal) : undefined
    const replicas = cluster.facts
    const requests = imageOf(target) ? restoreRefusals({ replicas, requests: load.requests }) : load.requests
    return { replicas, requests, load: loadFacts, sessions: sessionFacts, effects, deploy }
  }

  const running = run()
  try {
    await Promise.race([once(signal, 'abort'), running.catch(fail)])
    signal.throwIfAborted()
    return await running
  } finally {
    finished.abort()
    clearInterval(ticker)
    sessions.destroy()
    // An interrupted deploy command may be rolling back, so the drill waits for it.
    const deploying = target.kind === 'url' && running.catch(() => {})
    await Promise.all([load.stop(), router.destroy(), cluster.destroy(), deploying])
  }
}

/** Throws unless the URL serves a request, so that a wrong URL does not cost a deploy. A slow URL is waited for. */
async function requireAnswer(url: string, load: Load, signal: AbortSignal): Promise<void> {
  while (load.served + load.failed === 0) await sleep(TICK_MS, undefined, { signal })
  if (load.served > 0) return
  throw new CannotRun(
    `${url} answered none of ${load.sent} requests, or only with a 5xx or against --expect, so the deploy command was not run. Check --url.`,
  )
}
