import { formatDuration } from '../../common/duration.js'
import { plural } from '../../common/text.js'
import { HEALTH_CHECK_PATH } from '../load/grpc-upstream.js'
import { PROTOCOLS } from '../load/protocols.js'
import { routeNames } from '../result.js'
import type { DrillTimeline, Stall } from '../timeline.js'
import type { DiagnosisInput } from './causes.js'
import { describeShortWatch, effectsWatchedFor } from './effects-watch.js'
import { isMostlyAfter } from './losses.js'
import type { ReplicaStop } from './stop.js'
import { untestedRoutes } from './untested-routes.js'

const MIN_REQUESTS = 10
/** The drill may skip this share of the load, or one second of load if that is more. A late request is no skip. */
const MAX_SKIPPED_SHARE = 0.05

type OptionalSentences = (string | false | undefined)[]

const sentences = (candidates: OptionalSentences) => candidates.filter((line) => typeof line === 'string')

/**
 * Lists the reasons why a run with no error is still no pass. `suspect` counts losses that the drill may have caused.
 */
export function inconclusiveReasons(timeline: DrillTimeline, input: DiagnosisInput, suspect: number): string[] {
  const { load, effects, deploy } = timeline
  const { setup, counts, stops, backlog } = input
  const serves = setup.target.kind !== 'worker'
  const { sent, ok } = counts.requests
  const stallsInDeploy = load.stalls.filter(({ to }) => to > (deploy?.began ?? Infinity))
  const stalledInLag = ({ signalled, traffic }: ReplicaStop) =>
    load.stalls.some((stall) => isMostlyAfter(stall, signalled) && stall.from < (traffic.replica.at.removed ?? 0))
  const feedFails = !serves && sent > 0 && (ok === 0 || counts.isBroken(0))
  const acknowledged = effects?.acknowledged ?? (setup.mode === 'crash' ? ok - counts.clientErrors : undefined)
  return sentences([
    sent < MIN_REQUESTS && `${plural(sent, 'request')} went out, and a verdict needs ${MIN_REQUESTS}. Raise --rate.`,
    load.skipped > Math.max(1, setup.rate, (sent + load.skipped) * MAX_SKIPPED_SHARE) &&
      `The drill could not keep up its rate: ${load.late} late and ${load.skipped} skipped, of ${sent + load.skipped}. Lower --rate, or use a quieter machine.`,
    backlog &&
      `${plural(setup.rate, 'request')} a second overloaded the service: with nothing being stopped, the latency of ${routeNames([backlog.line], setup)} grew by ${formatDuration(backlog.growthMs)}. Lower --rate.`,
    ...(serves && !backlog ? untestedRoutes(timeline, input) : []),
    feedFails &&
      'The feed command failed every time before the stop, so the workers had no work to lose. Check --feed.',
    !feedFails && acknowledged === 0 && 'Nothing was acknowledged, so no effect could be checked.',
    setup.mode === 'rollout' && stops.size === 0 && 'No replica was stopped.',
    suspect > 0 &&
      `${plural(suspect, 'request')} failed only after the drill itself had fallen behind, which may be the cause. Use a quieter machine.`,
    [...stops.values()].some(
      ({ summary }) => summary.replica.at.killed === undefined && summary.exitedAfter > summary.deadline,
    ) && 'The drill was too busy to see whether a replica exited before SIGKILL was due. Use a quieter machine.',
    stops.size > 0 &&
      [...stops.values()].every(stalledInLag) &&
      'The drill stalled in every stop, and sent nothing while a fault could have shown. Use a quieter machine.',
    stallsInDeploy.length > 0 &&
      `${describeStalls(stallsInDeploy)}, which could hide an outage in the deploy. Use a quieter machine.`,
  ])
}

function describeStalls(stalls: readonly Stall[]): string {
  const longest = stalls.reduce((most, { from, to }) => Math.max(most, to - from), 0)
  return `The drill stalled ${plural(stalls.length, 'time')}, for up to ${formatDuration(longest)}`
}

/** Lists the checks that this run could not make. These gaps do not change the verdict. */
export function untestedChecks(timeline: DrillTimeline, { setup, counts, stops }: DiagnosisInput): string[] {
  const { replicas, effects, load } = timeline
  const serves = setup.target.kind !== 'worker'
  const stopped = serves ? [...stops.values()].map(({ traffic }) => traffic) : []
  const crashes = serves ? counts.crashes() : []
  const shortWatch = describeShortWatch(effectsWatchedFor(timeline))
  return sentences([
    setup.mode !== 'live' &&
      load.stalls.length > 0 &&
      `${describeStalls(load.stalls)}, so a fault that came and went in that time is unproven.`,
    stopped.length > 0 &&
      stopped.every(({ inFlight }) => inFlight === 0) &&
      `No request was in flight at any signal, so killed-in-flight and truncated-response are unproven. Add a slow route with ${PROTOCOLS[setup.protocol].requestFlag}, or raise --rate.`,
    setup.requests.every(({ path }) => path === HEALTH_CHECK_PATH) &&
      "Only the health check was called, so errors from the service's own methods are unproven. Name one with --grpc.",
    crashes.length > 0 &&
      crashes.every(({ inFlight }) => inFlight === 0) &&
      'No request was in flight at any kill, so a crash in the middle of a write is unproven. Raise --rate.',
    stopped.some(({ replica }) => replica.readyPath === null) &&
      'There was no readiness path, so the open port counted as ready and readiness-stays-up is unproven. Name one with --ready.',
    stopped.some(({ replica }) => replica.livePath === null || replica.livePath === replica.readyPath) &&
      'There was no liveness path of its own, so liveness-fails is unproven. Name one with --live.',
    stops.size > 0 &&
      replicas.every(({ processes }) => processes.length === 0) &&
      'The processes could not be inspected, so signal-not-delivered is unproven.',
    shortWatch &&
      `The ${shortWatch}, so a later repeat is unproven. Set --settle above your visibility timeout or lease.`,
    !serves &&
      'Nothing shows whether a worker was in mid-message when it was stopped. A higher --rate makes it likelier.',
    !effects &&
      (setup.mode === 'crash' || !serves) &&
      'Without --effects, nothing shows whether work was lost or done twice.',
  ])
}
