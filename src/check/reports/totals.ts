import { unknownsOf } from '../coverage.js'
import type { CheckResult } from '../result.js'

export function totalsOf({ workloads, findings, silenced, baselined = 0, skipped }: CheckResult) {
  const dockerfiles = workloads.filter(({ platform }) => platform === 'image').length
  const errors = findings.filter(({ severity }) => severity === 'error').length
  return {
    workloads: workloads.length - dockerfiles,
    fullyJudged: workloads.filter((each) => each.platform !== 'image' && unknownsOf(each).length === 0).length,
    /** Counts the Dockerfiles that no workload was found to use. */
    dockerfiles,
    errors,
    warnings: findings.length - errors,
    silenced,
    baselined,
    skipped: skipped.length,
  }
}
