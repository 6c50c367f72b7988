// Each rule is a pure function of one container's facts, and returns faults. `judge` runs every rule, and makes a fault
// an error only if it is proven and its workload may be for production.

import type { CheckFinding } from '../result.js'
import type { Workload } from '../workload.js'
import { budgetExceedsGrace } from './budget-exceeds-grace.js'
import { budgetUnused } from './budget-unused.js'
import { deregistrationTooShort } from './deregistration-too-short.js'
import { gracefulOff } from './graceful-off.js'
import { ignoredSetting } from './ignored-setting.js'
import { keepAliveBelowIdleTimeout } from './keep-alive-below-idle-timeout.js'
import { entrypointWithoutExec, shellForm, wrapperPid1 } from './lost-signal.js'
import { noDrainDelay } from './no-drain-delay.js'
import { noReadinessProbe } from './no-readiness-probe.js'
import { noSignalHandler } from './no-signal-handler.js'
import { prestopExceedsGrace } from './prestop-exceeds-grace.js'
import { hasWorkToLose, mayBeProduction } from './purpose.js'
import type { Rule } from './rule.js'
import { sameProbe } from './same-probe.js'
import { sidecarStopsFirst } from './sidecar-stops-first.js'
import { stopSignal } from './stop-signal.js'
import { stopTimeoutRange } from './stop-timeout-range.js'

export const RULES: readonly Rule[] = [
  budgetExceedsGrace,
  prestopExceedsGrace,
  noDrainDelay,
  wrapperPid1,
  shellForm,
  entrypointWithoutExec,
  noSignalHandler,
  noReadinessProbe,
  sameProbe,
  gracefulOff,
  stopSignal,
  stopTimeoutRange,
  keepAliveBelowIdleTimeout,
  deregistrationTooShort,
  sidecarStopsFirst,
  ignoredSetting,
  budgetUnused,
]

export function judge(workload: Workload): CheckFinding[] {
  const production = mayBeProduction(workload)
  return workload.containers.flatMap((container) => {
    const judged = hasWorkToLose(container, workload) ? container : { ...container, signalPath: [] }
    // Rules find the main container by its identity, so the workload must hold the same copy.
    const containers = workload.containers.map((each) => (each === container ? judged : each))
    const owner = { ...workload, containers }
    return RULES.flatMap((rule) =>
      [rule.judge(judged, owner) ?? []].flat().map(({ at, proven, message, fix, cause }): CheckFinding => {
        return {
          rule: rule.id,
          severity: proven && production ? 'error' : 'warning',
          ...at,
          workload: workload.name,
          affects: [workload],
          message,
          fix,
          cause,
        }
      }),
    )
  })
}

/**
 * Returns the place in the installed manual that explains a rule. The manual ships with the package, so it matches the
 * release.
 */
export function manualSectionOf(rule: string): string {
  const page = 'node_modules/lameduck/docs/rules.md'
  return RULES.some(({ id }) => id === rule) ? `${page}#${rule}` : page
}
