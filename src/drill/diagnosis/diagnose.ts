import type { Diagnosis, Finding, Setup, Verdict } from '../result.js'
import type { Timeline } from '../timeline.js'
import { markUnexpectedAnswers } from './answers.js'
import { findBacklog } from './backlog.js'
import { Baseline } from './baseline.js'
import { Census } from './census.js'
import { effectsWatchedFor } from './effects-watch.js'
import { findingsOf } from './findings.js'
import { attributeLosses } from './losses.js'
import { sessionDoubts, sessionGaps, summarizeSessions } from './sessions.js'
import { examineStop, type Stop } from './stop.js'
import { doubtsOf, gapsOf } from './unproven.js'

/** A backlog excuses lost requests, so the thresholds for one are high. */
const OVERLOAD_SIGNS = { minGrowthMs: 1000, minSteps: 3, minWaiting: 20 }

/**
 * Judges a timeline, as a pure function. The requests are read in several passes, and none is kept:
 * 1. `RequestCounts` counts them, and `markUnexpectedAnswers` marks the wrong answers that a stop caused.
 * 2. `examineStop` reads each stopped replica's processes and probes.
 * 3. `Baseline` measures the failures that the service has anyway.
 * 4. `attributeLosses` gives each lost request one cause, and `findingsOf` words the findings from the catalog.
 */
export function diagnose(observed: Timeline, setup: Setup): Diagnosis {
  const unmarked = new Census(observed, setup)
  const timeline = markUnexpectedAnswers(observed, setup, unmarked)
  const census = timeline === observed ? unmarked : new Census(timeline, setup)
  const stops = new Map<number, Stop>()
  for (const [id, traffic] of census.traffic) {
    const stop = examineStop(traffic, setup)
    if (stop) stops.set(id, stop)
  }
  const backlog = findBacklog(timeline.requests, OVERLOAD_SIGNS, (request) => census.disturbedAt(request))
  const scene = { setup, census, stops, backlog, baseline: new Baseline(timeline, setup, census) }
  const losses = [...attributeLosses(timeline, scene)]
  const proven = new Map(losses.filter(([, loss]) => loss.suspect < loss.count))
  const suspect = losses.reduce((sum, [id, loss]) => sum + (proven.has(id) ? 0 : loss.count), 0)
  const findings = findingsOf(timeline, scene, proven)
  const doubts = [...sessionDoubts(timeline, scene), ...doubtsOf(timeline, scene, suspect)]
  const { acknowledged = 0, lost = 0, duplicated = 0 } = timeline.effects ?? {}
  return {
    timeline,
    verdict: verdictOf(findings, doubts),
    requests: census.requests,
    retries: census.retries,
    failures: census.failures,
    clientErrors: census.clientErrors,
    effects: { acknowledged, lost, duplicated },
    effectsWatchedFor: effectsWatchedFor(timeline),
    p99: { before: census.latency.before.percentile(0.99), during: census.latency.during.percentile(0.99) },
    findings,
    unproven: [...doubts, ...gapsOf(timeline, scene), ...sessionGaps(scene)],
    stops: [...stops.values()].map(({ summary }) => summary),
    crashes: census.crashes(),
    sessions: summarizeSessions(timeline, scene),
  }
}

function verdictOf(findings: readonly Finding[], doubts: readonly string[]): Verdict {
  if (findings.some(({ severity }) => severity === 'error')) return 'fail'
  return doubts.length > 0 ? 'inconclusive' : 'pass'
}
