import type { Diagnosis, DrillFinding, DrillVerdict, Setup } from '../result.js'
import type { DrillTimeline } from '../timeline.js'
import { markUnexpectedAnswers } from './answers.js'
import { findBacklog } from './backlog.js'
import { Baseline } from './baseline.js'
import { effectsWatchedFor } from './effects-watch.js'
import { findingsOf } from './findings.js'
import { attributeLosses } from './losses.js'
import { RequestCounts } from './request-counts.js'
import { inconclusiveSessionReasons, summarizeSessions, untestedSessionChecks } from './sessions.js'
import { examineStop, type ReplicaStop } from './stop.js'
import { inconclusiveReasons, untestedChecks } from './unproven.js'

/** A backlog excuses lost requests, so the thresholds for one are high. */
const OVERLOAD_THRESHOLDS = { minGrowthMs: 1000, minSteps: 3, minWaiting: 20 }

/**
 * Judges a timeline, as a pure function. The requests are read in several passes, and none is kept:
 * 1. `RequestCounts` counts them, and `markUnexpectedAnswers` marks the wrong answers that a stop caused.
 * 2. `examineStop` reads each stopped replica's processes and probes.
 * 3. `Baseline` measures the failures that the service has anyway.
 * 4. `attributeLosses` gives each lost request one cause, and `findingsOf` words the findings from the catalog.
 */
export function diagnose(observed: DrillTimeline, setup: Setup): Diagnosis {
  const unmarked = new RequestCounts(observed, setup)
  const timeline = markUnexpectedAnswers(observed, setup, unmarked)
  const counts = timeline === observed ? unmarked : new RequestCounts(timeline, setup)
  const stops = new Map<number, ReplicaStop>()
  for (const [id, traffic] of counts.traffic) {
    const stop = examineStop(traffic, setup)
    if (stop) stops.set(id, stop)
  }
  const backlog = findBacklog(timeline.requests, OVERLOAD_THRESHOLDS, (request) => counts.disturbedAt(request))
  const input = { setup, counts, stops, backlog, baseline: new Baseline(timeline, setup, counts) }
  const losses = [...attributeLosses(timeline, input)]
  const proven = new Map(losses.filter(([, loss]) => loss.suspect < loss.count))
  const suspect = losses.reduce((sum, [id, loss]) => sum + (proven.has(id) ? 0 : loss.count), 0)
  const findings = findingsOf(timeline, input, proven)
  const reasons = [...inconclusiveSessionReasons(timeline, input), ...inconclusiveReasons(timeline, input, suspect)]
  const { acknowledged = 0, lost = 0, duplicated = 0 } = timeline.effects ?? {}
  return {
    timeline,
    verdict: verdictOf(findings, reasons),
    requests: counts.requests,
    retries: counts.retries,
    failures: counts.failures,
    clientErrors: counts.clientErrors,
    effects: { acknowledged, lost, duplicated },
    effectsWatchedFor: effectsWatchedFor(timeline),
    p99: { before: counts.latency.before.percentile(0.99), during: counts.latency.during.percentile(0.99) },
    findings,
    unproven: [...reasons, ...untestedChecks(timeline, input), ...untestedSessionChecks(input)],
    stops: [...stops.values()].map(({ summary }) => summary),
    crashes: counts.crashes(),
    sessions: summarizeSessions(timeline, input),
  }
}

function verdictOf(findings: readonly DrillFinding[], reasons: readonly string[]): DrillVerdict {
  if (findings.some(({ severity }) => severity === 'error')) return 'fail'
  return reasons.length > 0 ? 'inconclusive' : 'pass'
}
