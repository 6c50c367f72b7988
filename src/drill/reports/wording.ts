import { formatDuration } from '../../common/duration.js'
import { plural } from '../../common/text.js'
import { clip, oneLine } from '../../terminal/text.js'
import { describeShortWatch } from '../diagnosis/effects-watch.js'
import { PROTOCOLS } from '../load/protocols.js'
import type { DrillPlatform } from '../plan.js'
import type { DrillResult, FailureKind, Setup, StopSummary } from '../result.js'
import { commandOf, imageOf, runsAsPid1 } from '../target.js'
import type { EffectFacts, IdList, ReplicaFacts } from '../timeline.js'

const FAILURE_LABELS: Record<FailureKind, string> = {
  refused: 'connection refused',
  reset: 'closed with no response',
  truncated: 'response cut short',
  timeout: 'timed out',
  '5xx': 'answered 5xx',
  grpc: 'failed gRPC calls',
  unexpected: 'wrong answers',
  other: 'other errors',
}

const ROLLOUTS: Record<DrillPlatform, string> = {
  kubernetes: 'a Kubernetes rollout',
  ecs: 'an ECS rollout',
  compose: 'a Compose rollout',
}

export function latency(ms: number | undefined): string {
  if (ms === undefined) return '-'
  return ms < 10 ? `${Number(ms.toFixed(1))}ms` : formatDuration(ms)
}

/** Formats a time before or after some event, with its sign. */
export function offset(ms: number): string {
  return Math.round(ms) > 0 ? `+${formatDuration(ms)}` : formatDuration(ms)
}

export function brief(text: string): string {
  return clip(oneLine(text), 200)
}

/** Names what the drill rehearses, as in "a Kubernetes rollout". */
export function describeRehearsal({ mode, kills, platform }: Setup): string {
  if (mode === 'live') return 'a live deploy'
  return mode === 'crash' ? plural(kills, 'crash', 'crashes') : ROLLOUTS[platform]
}

export function describeTarget({ target }: Setup): string {
  const image = imageOf(target)
  const words = [...(image ? [image.name, ...(image.entrypoint ?? [])] : []), ...commandOf(target)]
  return brief(target.kind === 'url' ? target.origin : words.join(' '))
}

export function describeConditions(setup: Setup): string {
  const { mode, rate, target, rounds, preStop } = setup
  const lines = brief(setup.requests.map(({ method, path }) => `${method} ${path}`).join(', '))
  const image = imageOf(target)
  const routed = target.kind !== 'worker'
  const stops = mode === 'rollout'
  const expected = [setup.expect.statuses.join(' or '), ...setup.expect.texts.map((text) => `"${text}"`)].filter(
    Boolean,
  )
  const parts = [
    mode !== 'live' && plural(setup.replicas, routed ? 'replica' : 'worker'),
    stops && rounds > 1 && plural(rounds, 'round'),
    routed ? `${plural(rate, 'request')} a second to ${lines}` : `${plural(rate, 'message')} a second`,
    expected.length > 0 && `expecting ${brief(expected.join(' and '))}`,
    setup.sessions.length > 0 && `${plural(setup.sessionCount * setup.sessions.length, 'session')} kept open`,
    PROTOCOLS[setup.protocol].label,
    stops && routed && `routing lag ${formatDuration(setup.lag)}`,
    stops && preStop > 0 && `preStop ${formatDuration(preStop)}`,
    stops && `grace period ${formatDuration(setup.grace)}`,
    image ? `in ${image.engine}` : runsAsPid1(target) && 'as PID 1',
    target.kind === 'url' && `deployed by: ${brief(target.deploy)}`,
  ]
  return parts.filter(Boolean).join(', ')
}

/** The reason for the verdict, as a clause. */
export function describeOutcome(result: DrillResult): string {
  const shortWatch = result.verdict === 'pass' && describeShortWatch(result.effectsWatchedFor)
  return describeLosses(result) + (shortWatch ? `; ${shortWatch} (see --settle)` : '')
}

function describeLosses({ verdict, requests, effects, findings, setup, sessions }: DrillResult): string {
  const unit = setup.target.kind !== 'worker' ? PROTOCOLS[setup.protocol].unit : 'message'
  const sent = plural(requests.sent, unit)
  if (verdict === 'inconclusive') return `this run of ${sent} proves too little`
  if (verdict === 'pass' && requests.failed > 0) return `${requests.failed} of ${sent} failed, but none through a stop`
  if (verdict === 'pass') return `none of ${sent} was lost`
  const cut = sessions.reduce((sum, { noGoodbye }) => sum + noGoodbye, 0)
  const losses = [
    requests.failed > 0 && `lost ${requests.failed} of ${sent}`,
    cut > 0 && `${plural(cut, 'session')} ended with no goodbye`,
    effects.lost > 0 && `${plural(effects.lost, 'acknowledged id')} left no effect`,
    effects.duplicated > 0 && `${plural(effects.duplicated, 'id')} took effect more than once`,
  ]
  const errors = findings.filter(({ severity }) => severity === 'error')
  return (
    losses.filter(Boolean).join(', ') || `no ${unit} was lost, but the drill found ${plural(errors.length, 'error')}`
  )
}

export function headline(result: DrillResult): string {
  return `${result.verdict.toUpperCase()}: ${describeOutcome(result)}.`
}

export function failureCounts({ failures }: DrillResult): [label: string, count: number][] {
  const kinds = Object.keys(FAILURE_LABELS) as FailureKind[]
  return kinds.filter((kind) => failures[kind] > 0).map((kind) => [FAILURE_LABELS[kind], failures[kind]])
}

export function describeExit({ exit, at }: ReplicaFacts): string {
  if (at.killed !== undefined) return 'was killed at the end of the grace period'
  if (exit === undefined) return 'ended'
  return typeof exit === 'number' ? `exited with code ${exit}` : `ended by ${exit}`
}

/** The moments of a stop, in milliseconds from its signal. */
export const MILESTONES: readonly [label: string, timeIn: (stop: StopSummary) => number | undefined][] = [
  ['readiness down', (stop) => stop.readinessDown],
  ['last request in', (stop) => stop.lastRequestIn],
  ['last response out', (stop) => stop.lastResponseOut],
  ['exit', (stop) => stop.exitedAfter],
  ['SIGKILL due', (stop) => stop.deadline],
]

export function describeEffect({ present, lost, duplicated, foreignLines }: EffectFacts): string[] {
  const list = ({ count, examples }: IdList, label: string) => {
    const shown = examples.slice(0, 3)
    return count > 0 && `${count} ${label}: ${shown.join(', ')}${count > shown.length ? ', …' : ''}`
  }
  return [
    `${plural(present, 'id')} present`,
    list(lost, 'lost'),
    list(duplicated, 'duplicated'),
    foreignLines > 0 && `${plural(foreignLines, 'line')} with no id of this drill`,
  ].filter((line) => line !== false)
}
