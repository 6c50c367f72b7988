import type { CheckResult } from '../result.js'

export function totalsOf({ workloads, findings, silenced, skipped }: CheckResult) {
  const dockerfiles = workloads.filter(({ platform }) => platform === 'image').length
  const errors = findings.filter(({ severity }) => severity === 'error').length
  return {
    workloads: workloads.length - dockerfiles,
    /** Those that no workload was found to use. */
    dockerfiles,
    errors,
    warnings: findings.length - errors,
    silenced,
    skipped: skipped.length,
  }
}
