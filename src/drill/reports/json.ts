import { lastLines } from '../../terminal/text.js'
import type { DrillResult } from '../result.js'
import { crashTotals, mostRelevant } from './digest.js'
import { seriesOf } from './series.js'
import { headline } from './wording.js'

const MAX_LIST_LENGTH = 50

export function jsonReport(result: DrillResult): string {
  const { timeline, stops } = result
  const { deploy } = timeline
  const { step, intervals } = seriesOf(timeline, 100)
  const replicas = timeline.replicas.map((replica) => ({ replica }))
  const report = {
    verdict: result.verdict,
    requests: result.requests,
    effects: result.effects,
    sessions: result.sessions,
    findings: result.findings.map(({ id, severity, message, fix, evidence }) => {
      return { id, severity, message, fix, evidence: evidence.slice(0, MAX_LIST_LENGTH) }
    }),
    summary: headline(result),
    unproven: result.unproven,
    failures: result.failures,
    retries: result.retries,
    clientErrors: result.clientErrors,
    p99: result.p99,
    load: { ...timeline.load, stalls: timeline.load.stalls.slice(0, MAX_LIST_LENGTH) },
    stops: mostRelevant(result, stops, MAX_LIST_LENGTH).map(({ replica, ...stop }) => ({
      replica: replica.id,
      ...stop,
    })),
    crashes: crashTotals(result),
    replicas: mostRelevant(result, replicas, MAX_LIST_LENGTH).map(({ replica }) => {
      const { id, replaces, at, readyPath, livePath, exit, output } = replica
      return { id, replaces, at, readyPath, livePath, exit, output: lastLines(output, 10) }
    }),
    effectsWatchedFor: result.effectsWatchedFor,
    effectCommands: timeline.effects?.commands ?? [],
    deploy: deploy && { began: deploy.began, ended: deploy.ended, output: lastLines(deploy.output, 10) },
    series: { step, intervals },
    setup: result.setup,
  }
  // `JSON.stringify` leaves these control characters unescaped, and the report may be printed to a terminal.
  return JSON.stringify(report, normalize, 2).replace(
    /[\x7f-\x9f]/g,
    (code) => `\\u00${code.charCodeAt(0).toString(16)}`,
  )
}

/** Rounds fractions, and writes a missing value as null so that the report's shape does not depend on the run. */
function normalize(_key: string, value: unknown): unknown {
  return typeof value === 'number' && !Number.isInteger(value) ? Number(value.toFixed(3)) : (value ?? null)
}
