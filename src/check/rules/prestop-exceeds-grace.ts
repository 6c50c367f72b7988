import { lowerBound } from '../fact.js'
import { cite, graceSetting, isKnown, knownWaits, type Rule, TYPICAL_STOP_MS } from './rule.js'

export const prestopExceedsGrace: Rule = {
  id: 'prestop-exceeds-grace',
  summary: 'The preStop hook uses up the whole grace period',
  judge({ preStop: hook, at, role, app, route }, workload) {
    const preStop = hook && lowerBound(hook)
    const { grace } = workload
    if (!isKnown(preStop) || !isKnown(grace) || preStop.value === 0 || preStop.value < grace.value) return undefined
    // A server that sleeps through a long grace period has had that time to finish its requests.
    const drainsInHook = route !== undefined && preStop.value === grace.value && preStop.value >= TYPICAL_STOP_MS
    return {
      at: preStop.at ?? at,
      // A sidecar is often told to sleep to the very end.
      proven: role === 'app' && !drainsInHook,
      message: `The preStop hook takes ${cite(preStop)} of a grace period of ${cite(grace)}. That leaves at most 2s from SIGTERM to SIGKILL.`,
      fix: `Set ${graceSetting(workload, preStop.value + (knownWaits(app) || TYPICAL_STOP_MS))}, or shorten the hook.`,
    }
  },
}
