import { plural } from '../../terminal/text.js'
import type { Setup } from '../result.js'
import type { ReplicaFacts, Timeline } from '../timeline.js'
import type { Scene } from './causes.js'
import { routeNames } from './route-names.js'

const FEWEST_REQUESTS = 10
/** The share of the load that may be late or skipped. */
const TOLERATED_SLIP = 0.05
const SHORTEST_RACE = 250

type Candidates = (string | false | undefined)[]

const sentences = (candidates: Candidates) => candidates.filter((line) => typeof line === 'string')

/** Reasons why a run with no error still is no pass. */
export function doubtsOf({ load, effects, replicas }: Timeline, { setup, census, stops }: Scene): string[] {
  const { sent, ok } = census.requests
  const slipped = load.late + load.skipped
  const nothingWorks =
    sent > 0 && (ok === 0 || census.routes.every((route, line) => census.isBroken(line) || route.ok === 0))
  const acknowledged = effects?.acknowledged ?? (setup.mode === 'crash' ? ok - census.clientErrors : undefined)
  return sentences([
    sent < FEWEST_REQUESTS &&
      `${plural(sent, 'request')} went out, and a verdict needs ${FEWEST_REQUESTS}. Raise --rate.`,
    slipped > Math.max(1, (sent + load.skipped) * TOLERATED_SLIP) &&
      `The drill could not keep up its rate: ${load.late} late and ${load.skipped} skipped, of ${sent + load.skipped}. Lower --rate, or use a quieter machine.`,
    nothingWorks &&
      (setup.feed === undefined
        ? 'No route worked before the stop, so there was nothing for it to lose.'
        : 'The feed command failed every time before the stop, so the workers had no work to lose.'),
    !nothingWorks && acknowledged === 0 && 'Nothing was acknowledged, so no effect could be checked.',
    setup.mode === 'rollout' && stops.size === 0 && 'No replica was stopped.',
    replicas.some((replica) => missedTheRace(replica, setup)) &&
      'The drill sent a signal so late that the router had let go first, which hides faults. Use a quieter machine.',
  ])
}

function missedTheRace({ at }: ReplicaFacts, { platform, signalFirst, preStop }: Setup): boolean {
  const { stopping, signalled, removed } = at
  if (stopping === undefined || signalled === undefined || removed === undefined) return false
  if (platform === 'ecs' && !signalFirst) return false
  return removed - (stopping + preStop) > SHORTEST_RACE && signalled >= removed
}

/** Checks that this run could not make. They leave the verdict as it is. */
export function gapsOf({ replicas, effects }: Timeline, { setup, census, stops }: Scene): string[] {
  const serves = setup.feed === undefined
  const stopped = serves ? [...stops.values()].map(({ traffic }) => traffic) : []
  const crashes = serves ? census.crashes() : []
  const rejected = census.routes.flatMap(({ ok, clientErrors }, line) => (ok > 0 && ok === clientErrors ? [line] : []))
  return sentences([
    stopped.length > 0 &&
      stopped.every(({ inFlight }) => inFlight === 0) &&
      'No request was in flight at any signal, so killed-in-flight and truncated-response are unproven. Add a slow route with --request, or raise --rate.',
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
    rejected.length > 0 &&
      `Every answer to ${routeNames(rejected, setup)} was a 4xx, so the real handler may never have run. Check --request, --header and --body.`,
    !serves &&
      'Nothing shows whether a worker was in mid-message when it was stopped. A higher --rate makes it likelier.',
    !effects &&
      (setup.mode === 'crash' || !serves) &&
      'Without --effects, nothing shows whether work was lost or done twice.',
  ])
}
