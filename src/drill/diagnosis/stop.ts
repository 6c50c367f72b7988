import { passes } from '../outcomes.js'
import { graceAfterSignal } from '../plan.js'
import type { Setup, StopSummary } from '../result.js'
import { runsAsPid1 } from '../target.js'
import type { ProbeFacts } from '../timeline.js'
import { type EarlyKill, earlyKillOf } from './early-kill.js'
import type { ReplicaTraffic } from './request-counts.js'
import { isInit, isWrapper, serviceProcesses } from './runtime.js'

/** A busy process is allowed this long to reach its signal handler. */
const REACTION_TIME_MS = 250

/** What the processes and probes show about one replica that got its stop signal. */
export interface ReplicaStop {
  readonly traffic: ReplicaTraffic
  readonly signal: NodeJS.Signals
  readonly signalled: number
  readonly summary: StopSummary
  /** The replica's top process was PID 1, which the kernel does not end for a signal that has no handler. */
  readonly asPid1: boolean
  /** Why the service never acted on the signal: a wrapper kept it, or the service ignored it. Otherwise undefined. */
  readonly signalLost: 'wrapper' | 'ignored' | undefined
  readonly earlyKill: EarlyKill | undefined
  /** The replica closed its port or exited while the router still sent it requests. */
  readonly closedEarly: boolean
  /**
   * The readiness probes that passed well after the signal. The list is empty if any probe was answered with a failure.
   */
  readonly stillReady: readonly ProbeFacts[]
  /** The liveness probes that were answered with a failure during the stop. */
  readonly notLive: readonly ProbeFacts[]
}

export function examineStop(traffic: ReplicaTraffic, setup: Setup): ReplicaStop | undefined {
  const { replica } = traffic
  const { signalled, killed, exited, removed = Infinity } = replica.at
  if (signalled === undefined || exited === undefined) return undefined
  const gone = killed ?? exited
  const probes = replica.probes.filter(({ endedAt }) => endedAt >= signalled && endedAt < gone)
  const readiness = probes.filter(({ probe }) => probe === 'ready')
  const reacted =
    traffic.firstRefusal < gone || probes.some((probe) => answersWithFailure(probe) || probe.ending === 'refused')
  const lastMoment = gone - REACTION_TIME_MS
  const gotSignal =
    traffic.firstRefusal < lastMoment || probes.some((probe) => answersWithFailure(probe) && probe.endedAt < lastMoment)
  const earlyKill = earlyKillOf(traffic, gotSignal, lastMoment)
  const signalLost = earlyKill ? undefined : whySignalLost(traffic, reacted, setup)
  const missedSignal = signalLost !== undefined || (killed !== undefined && !reacted)
  const failedBefore = replica.probes.some(
    (one) => one.probe === 'live' && one.endedAt < signalled && answersWithFailure(one),
  )
  const judgesLiveness = !missedSignal && !failedBefore && replica.livePath !== replica.readyPath

  const since = (time: number | undefined) =>
    time !== undefined && Number.isFinite(time) ? time - signalled : undefined
  return {
    traffic,
    signal: setup.stopSignal,
    signalled,
    asPid1: runsAsPid1(setup.target),
    signalLost,
    earlyKill,
    closedEarly: Math.min(traffic.firstRefusal, exited) < removed,
    stillReady:
      missedSignal || readiness.some(answersWithFailure)
        ? []
        : readiness.filter((probe) => passes(probe) && probe.sentAt > signalled + REACTION_TIME_MS),
    notLive: judgesLiveness ? probes.filter((probe) => probe.probe === 'live' && answersWithFailure(probe)) : [],
    summary: {
      replica,
      inFlight: traffic.inFlight,
      late: traffic.late,
      failed: traffic.failed,
      readinessDown: since(readiness.find((probe) => answersWithFailure(probe) || probe.ending === 'refused')?.endedAt),
      lastRequestIn: since(traffic.lastRequestIn),
      lastResponseOut: since(traffic.lastResponseOut),
      exitedAfter: exited - signalled,
      deadline: graceAfterSignal(setup),
    },
  }
}

/** A refused probe does not count here, since every server closes its port at some point of a sound stop. */
function answersWithFailure({ ending, status }: ProbeFacts): boolean {
  return ending === 'answered' && status >= 400
}

function whySignalLost({ replica }: ReplicaTraffic, reacted: boolean, { target }: Setup): ReplicaStop['signalLost'] {
  const [top] = replica.processes
  if (!top) return undefined
  const service = serviceProcesses(replica)
  const leftBehind = service.length > 0 && service.every((process) => !process.top && process.survived)
  if (replica.at.killed === undefined) return leftBehind ? 'wrapper' : undefined
  // An init waits for signals instead of catching them, and always passes them on.
  if (reacted || isInit(top)) return undefined
  if (leftBehind) return isWrapper(top) || !top.catchesSignal ? 'wrapper' : undefined
  // Node's built-in handler raises the signal again, and the kernel drops that for PID 1.
  return !top.catchesSignal || (runsAsPid1(target) && top.program === 'node') ? 'ignored' : undefined
}
