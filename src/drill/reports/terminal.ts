import { stripVTControlCharacters } from 'node:util'
import { formatDuration } from '../../lifecycle/duration.js'
import type { FailureKind, StopSummary } from '../diagnosis.js'
import type { DrillResult } from '../drill.js'
import type { CannotRun } from '../errors.js'
import { describeExit } from './progress.js'

const OUTPUT_LINES = 40

export const FAILURE_LABELS: Record<FailureKind, string> = {
  refused: 'connection refused',
  reset: 'connection closed with no response',
  truncated: 'response cut short',
  timeout: 'timed out',
  '5xx': 'answered 5xx',
  other: 'other errors',
}

export function terminalReport({ verdict, requests, failures, clientErrors, stops }: DrillResult): string {
  const kinds = (Object.keys(failures) as FailureKind[]).filter((kind) => failures[kind] > 0)
  const row = (count: number, label: string) => `${String(count).padStart(7)}  ${label}`
  return [
    ...stops.map(describeStop),
    '',
    row(requests.sent, 'sent'),
    row(requests.ok, clientErrors > 0 ? `ok (${clientErrors} of them answered 4xx)` : 'ok'),
    row(requests.failed, 'failed'),
    ...kinds.map((kind) => row(failures[kind], `  ${FAILURE_LABELS[kind]}`)),
    '',
    verdict === 'pass'
      ? `PASS: none of ${requests.sent} requests was lost.`
      : `FAIL: lost ${requests.failed} of ${requests.sent} requests.`,
  ].join('\n')
}

function describeStop({ replica, inFlight, late, failed, exitedAfter }: StopSummary): string {
  return (
    `Replica ${replica.id} ${describeExit(replica)} after ${formatDuration(exitedAfter)}. ` +
    `Requests: ${inFlight} in flight at the signal, ${late} after it, ${failed} failed.`
  )
}

export function describeCannotRun({ message, output }: CannotRun): string {
  const text = stripVTControlCharacters(output).trimEnd()
  const lines = text.split(/\r?\n/).slice(-OUTPUT_LINES)
  const quoted = text ? ['', 'Its output:', ...lines.map((line) => `  | ${line}`)] : []
  return [`The drill could not run. ${message}`, ...quoted].join('\n')
}
