import { formatDuration } from '../../common/duration.js'
import { timeAfterPreStop } from '../../lifecycle/platforms.js'
import { GRACE_SETTING } from '../../programs/grace-setting.js'
import { describeOrigin, type Fact, type SourcePlace } from '../fact.js'
import type { App, Workload, WorkloadContainer } from '../workload.js'

export interface Fault {
  readonly at: SourcePlace
  /**
   * The files prove the fault. A fault that rests on unseen code, on defaults alone or on a guessed link is only a
   * warning.
   */
  readonly proven: boolean
  readonly message: string
  readonly fix: string
  /** Set if one cause can have several messages, so that its findings are still merged into one. */
  readonly cause?: string
}

/** A rule is a pure function of one container's facts. */
export interface Rule {
  readonly id: string
  readonly summary: string
  judge(container: WorkloadContainer, workload: Workload): Fault | readonly Fault[] | undefined
}

/** The range that Fargate allows for `stopTimeout`. */
export const FARGATE_STOP_TIMEOUT = { minMs: 2000, maxMs: 120_000 }
/** The time that an app is assumed to need for its stop, where its own timeout is not known. */
export const TYPICAL_STOP_MS = 30_000

export function isKnown(fact: Fact<number> | undefined): fact is Fact<number> & { value: number } {
  return Number.isFinite(fact?.value)
}

/** Formats a time with its origin, as in `30s (Kubernetes default)`. */
export function cite(fact: Fact<number> & { value: number }): string {
  return `${formatDuration(fact.value)} (${describeOrigin(fact)})`
}

/** Spells a grace period of at least `ms` as the workload's platform writes it. */
export function graceSetting({ platform, host, graceKey }: Workload, ms: number): string {
  const seconds = Math.ceil(ms / 1000)
  if (host === 'knative') return `timeoutSeconds: ${seconds}`
  if (platform === 'systemd') return `${GRACE_SETTING.systemd}=${seconds}`
  return `${graceKey ?? GRACE_SETTING[platform]}: ${seconds}${platform === 'compose' ? 's' : ''}`
}

/** Returns the time from the stop signal to SIGKILL, if that is known. */
export function timeAfterSignal({ preStop }: WorkloadContainer, { grace }: Workload): number | undefined {
  if (!isKnown(grace) || (preStop && !isKnown(preStop))) return undefined
  return preStop?.value ? timeAfterPreStop(grace.value, preStop.value) : grace.value
}

/** Adds up the app's waits, leaving out any that are unknown or unlimited. */
export function knownWaits(app: App | undefined): number {
  return (app?.waits ?? []).reduce((sum, { time }) => sum + (isKnown(time) ? time.value : 0), 0)
}

/** A rule about the whole workload reports only for the main container, so that it reports once. */
export function isMain(container: WorkloadContainer, { containers }: Workload): boolean {
  return container === containers[0]
}
