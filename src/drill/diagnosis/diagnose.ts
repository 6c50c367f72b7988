import type { Diagnosis, Finding, Setup, Verdict } from '../result.js'
import type { Timeline } from '../timeline.js'
import { Baseline } from './baseline.js'
import { Census } from './census.js'
import { findingsOf } from './findings.js'
import { examineStop, type Stop } from './stop.js'
import { doubtsOf, gapsOf } from './unproven.js'

/** Judges a timeline. It reads the requests three times at most, and keeps none of them. */
export function diagnose(timeline: Timeline, setup: Setup): Diagnosis {
  const census = new Census(timeline, setup)
  const stops = new Map<number, Stop>()
  for (const [id, traffic] of census.traffic) {
    const stop = examineStop(traffic, setup)
    if (stop) stops.set(id, stop)
  }
  const scene = { setup, census, stops, baseline: new Baseline(timeline, setup, census) }
  const findings = findingsOf(timeline, scene)
  const doubts = doubtsOf(timeline, scene)
  const { acknowledged = 0, lost = 0, duplicated = 0 } = timeline.effects ?? {}
  return {
    verdict: verdictOf(findings, doubts),
    requests: census.requests,
    retries: census.retries,
    failures: census.failures,
    clientErrors: census.clientErrors,
    effects: { acknowledged, lost, duplicated },
    p99: { before: census.latency.before.percentile(0.99), during: census.latency.during.percentile(0.99) },
    findings,
    unproven: [...doubts, ...gapsOf(timeline, scene)],
    stops: [...stops.values()].map(({ summary }) => summary),
    crashes: census.crashes(),
  }
}

function verdictOf(findings: readonly Finding[], doubts: readonly string[]): Verdict {
  if (findings.some(({ severity }) => severity === 'error')) return 'fail'
  return doubts.length > 0 ? 'inconclusive' : 'pass'
}
