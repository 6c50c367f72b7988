import { exitCodeOf } from '../outcomes.js'
import { type DrillFinding, type Evidence, routeNames } from '../result.js'
import type { DrillTimeline, EffectsFacts, Exit, ProbeFacts } from '../timeline.js'
import { FINDINGS, type FindingId } from './catalog/index.js'
import { REQUEST_FINDINGS } from './catalog/requests.js'
import { STOP_FINDINGS } from './catalog/stops.js'
import type { DiagnosisInput } from './causes.js'
import { fixFor } from './fixes.js'
import type { Loss } from './losses.js'
import { isPreloaded, type Runtime, runtimeOf } from './runtime.js'
import { observeSessions } from './sessions.js'
import type { ReplicaStop } from './stop.js'

/**
 * A process that dies of its stop signal later than this has handled the signal and raised it again, which is sound.
 */
const MAX_INSTANT_EXIT_MS = 250

/** An overloaded service runs out of time even if its stop is sound, so a backlog excuses these findings. */
const CAUSED_BY_BACKLOG: readonly FindingId[] = ['grace-exceeded', 'unclean-exit']

interface Observation extends Omit<DrillFinding, 'id' | 'fix'> {
  readonly id: FindingId
}

export function findingsOf(
  timeline: DrillTimeline,
  input: DiagnosisInput,
  proven: ReadonlyMap<FindingId, Loss>,
): DrillFinding[] {
  const { setup } = input
  const runtime = runtimeOf(timeline.replicas, setup)
  const losses = new Map(proven)
  for (const id of consequencesOf(timeline, losses)) losses.delete(id)
  const stops = [...input.stops.values()]
  const observations = [
    ...observeEffects(timeline.effects),
    ...observeRestarts(timeline.replicas),
    ...observeSessions(timeline, input),
    ...observeStops(stops, runtime, losses).filter(({ id }) => !input.backlog || !CAUSED_BY_BACKLOG.includes(id)),
    ...[...losses].flatMap(([id, loss]) => (isRequestFinding(id) ? observeLoss(id, loss, input) : [])),
  ]
  const ignored = stops.some(({ signalLost }) => signalLost === 'ignored')
  const preloaded = isPreloaded(timeline.replicas, setup)
  return observations
    .map((observation) => ({ ...observation, fix: fixFor(observation.id, { runtime, setup, ignored, preloaded }) }))
    .sort((a, b) => Number(a.severity === 'warning') - Number(b.severity === 'warning'))
}

/** Lists the findings that only follow from another fact, and so are left out of the report. */
function consequencesOf({ replicas, effects }: DrillTimeline, losses: Map<FindingId, Loss>): FindingId[] {
  if (replicas.some((replica) => replica.failedToRestart)) return ['never-answered', 'request-failed']
  // A service may answer a repeated id with 409 for good. Then the effect is there, though nothing acknowledged it.
  const unanswered = losses.get('never-answered')
  if (!effects || !unanswered || unanswered.kinds.other < unanswered.count) return []
  const allPresent = effects.commands.every(({ present }) => present >= effects.acknowledged + unanswered.count)
  return allPresent ? ['never-answered'] : []
}

function observeRestarts(replicas: DrillTimeline['replicas']): Observation[] {
  const evidence = replicas.filter((replica) => replica.failedToRestart).map(({ id }) => ({ replica: id, count: 1 }))
  const message = FINDINGS['restart-fails'].message()
  return evidence.length > 0 ? [{ id: 'restart-fails', severity: 'error', message, evidence }] : []
}

function isRequestFinding(id: FindingId): id is keyof typeof REQUEST_FINDINGS {
  return id in REQUEST_FINDINGS
}

function observeLoss(id: keyof typeof REQUEST_FINDINGS, loss: Loss, { setup, counts }: DiagnosisInput): Observation {
  const live = setup.mode === 'live'
  const first = loss.first(live ? 'the deploy began' : setup.stopSignal)
  const routes = routeNames(
    [...loss.lines].sort((a, b) => a - b),
    setup,
  )
  const always = [...loss.lines].every((line) => counts.isBroken(line))
  const message = REQUEST_FINDINGS[id].message({ loss, routes, first, live, always })
  return { id, severity: id === 'baseline-fails' ? 'warning' : 'error', message, evidence: loss.evidence }
}

/** Finds the faults of a process or its probes, which are findings even if no request was lost. */
function observeStops(stops: readonly ReplicaStop[], runtime: Runtime, losses: Map<FindingId, Loss>): Observation[] {
  const observe = (
    id: keyof typeof STOP_FINDINGS,
    severity: DrillFinding['severity'],
    evidenceOf: (stop: ReplicaStop) => Omit<Evidence, 'replica'> | false | undefined,
  ): Observation[] => {
    const affected = stops.filter(evidenceOf)
    if (!affected[0]) return []
    const loss = losses.get(id)
    const evidence = affected.map((stop) => {
      const replica = stop.traffic.replica.id
      return loss?.evidence.find((lost) => lost.replica === replica) ?? { replica, count: 1, ...evidenceOf(stop) }
    })
    const message = STOP_FINDINGS[id].message(affected[0]) + (loss ? ` That lost ${loss}.` : '')
    return [{ id, severity: loss ? 'error' : severity, message, evidence }]
  }
  const atExit = ({ summary }: ReplicaStop) => ({ count: 1, after: summary.exitedAfter })
  const ofProbes = (probes: readonly ProbeFacts[], { signalled }: ReplicaStop) =>
    probes[0] && { count: probes.length, after: probes[0].endedAt - signalled }

  return [
    ...observe('signal-not-delivered', 'error', (stop) => stop.signalLost && atExit(stop)),
    ...(stops.some(({ earlyKill }) => earlyKill?.certain)
      ? observe('wrapper-kills-early', 'error', (stop) => stop.earlyKill?.certain && atExit(stop))
      : observe('wrapper-kills-early', 'warning', (stop) => stop.earlyKill && atExit(stop))),
    ...observe(
      'grace-exceeded',
      'error',
      (stop) => !stop.signalLost && stop.traffic.replica.at.killed !== undefined && atExit(stop),
    ),
    ...observe('readiness-stays-up', 'warning', (stop) => ofProbes(stop.stillReady, stop)),
    ...observe('liveness-fails', 'warning', (stop) => ofProbes(stop.notLive, stop)),
    ...(stops.some(exitedWithFailure)
      ? observe('unclean-exit', 'error', (stop) => exitedWithFailure(stop) && atExit(stop))
      : observe('unclean-exit', 'warning', (stop) => diedAtOnce(stop, runtime) && atExit(stop))),
  ]
}

/** Returns the exit of a replica that got the signal and ended in time. Any other exit has a finding of its own. */
function ownExit({ signalLost, earlyKill, traffic: { replica } }: ReplicaStop): Exit | undefined {
  return signalLost || earlyKill?.certain || replica.at.killed !== undefined ? undefined : replica.exit
}

/** A shell, an init and a JVM report death by a signal as 128 plus its number. */
function endedByStopSignal(stop: ReplicaStop): boolean {
  const exit = ownExit(stop)
  return exit === stop.signal || exit === exitCodeOf(stop.signal)
}

function exitedWithFailure(stop: ReplicaStop): boolean {
  return Boolean(ownExit(stop)) && !endedByStopSignal(stop)
}

function diedAtOnce(stop: ReplicaStop, runtime: Runtime): boolean {
  const { exitedAfter, failed } = stop.summary
  // If the replica lost requests, the findings for those requests already say that it has no handler.
  return endedByStopSignal(stop) && runtime !== 'java' && exitedAfter < MAX_INSTANT_EXIT_MS && failed === 0
}

function observeEffects(effects: EffectsFacts | undefined): Observation[] {
  if (!effects) return []
  return (['lost', 'duplicated'] as const).flatMap((kind) => {
    if (effects[kind] === 0) return []
    const id = `effect-${kind}` as const
    const evidence = effects.commands.map((facts) => ({ count: facts[kind].count })).filter(({ count }) => count > 0)
    return [{ id, severity: 'error', message: FINDINGS[id].message(effects), evidence }]
  })
}
