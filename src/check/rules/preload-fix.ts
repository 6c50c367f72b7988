import { stated } from '../fact.js'
import type { App, Workload, WorkloadContainer } from '../workload.js'
import { timeoutThatFits } from './app-timeout.js'
import { deregistrationTooShort } from './deregistration-too-short.js'
import { graceSetting, isKnown, timeAfterSignal } from './rule.js'
import { sidecarStopsFirst } from './sidecar-stops-first.js'

/** These rules ask more of a workload once it is known how long its app takes to stop. */
const TIMEOUT_RULES = [sidecarStopsFirst, deregistrationTooShort]

/**
 * Returns the first fix for a Node service without lameduck, with whatever else must change to suit lameduck's grace
 * period.
 */
export function preloadFix(app: App, container: WorkloadContainer, workload: Workload): string {
  const start = app.hasUnusedLameduck
    ? 'Start the app with node --import lameduck/register: lameduck is installed, but this app does not load it.'
    : 'Start the app with node --import lameduck/register, after npm install lameduck.'
  const usual = app.shutdownOncePreloaded
  // Under a server with a timeout of its own, such as PM2, lameduck keeps to that timeout.
  if (app.shutdown || !isKnown(usual)) return start

  const preloaded: App = { ...app, kind: 'lameduck', shutdown: usual }
  const allowed = timeAfterSignal(container, workload) ?? usual.value
  const timeout = allowed === usual.value ? undefined : timeoutThatFits(preloaded, allowed)
  const needed = (container.preStop?.value ?? 0) + usual.value
  const setting = timeout ?? (allowed < usual.value && graceSetting(workload, needed))
  const after = { ...container, app: { ...preloaded, shutdown: timeout ? stated(allowed, container.at) : usual } }
  const containers = workload.containers.map((each) => (each === container ? after : each))
  const grace = setting && !timeout ? stated(needed, workload.at) : workload.grace

  const known = fixesFor(container, workload)
  const further = fixesFor(after, { ...workload, containers, grace }).filter((fix) => !known.includes(fix))
  return [start, setting && `Also set ${setting}.`, ...further].filter(Boolean).join(' ')
}

function fixesFor(container: WorkloadContainer, workload: Workload): string[] {
  return TIMEOUT_RULES.flatMap((rule) => rule.judge(container, workload) ?? []).map(({ fix }) => fix)
}
