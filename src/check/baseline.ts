import { groupBy } from './collections.js'
import type { CheckFinding, CheckResult } from './result.js'

const FORMAT = 'lameduck-baseline-1'

/** An entry holds no line and no message, so that it still matches after lines move or a release rewords a rule. */
export interface BaselineEntry {
  readonly file: string
  readonly workload: string
  readonly rule: string
  readonly severity: string
  /** The number of findings that have this file, workload, rule and severity. */
  readonly count: number
}

/**
 * Returns the text of a baseline that accepts the findings. Entries are sorted, so that an update gives a small diff.
 */
export function formatBaseline(findings: readonly CheckFinding[]): string {
  const accepted = entriesOf(findings).sort((a, b) => (keyOf(a) < keyOf(b) ? -1 : 1))
  return `${JSON.stringify({ format: FORMAT, accepted }, null, 2)}\n`
}

/** Returns undefined if the text is not a baseline. */
export function parseBaseline(text: string): BaselineEntry[] | undefined {
  try {
    const { format, accepted } = JSON.parse(text) as { format: unknown; accepted: BaselineEntry[] }
    const isEntry = ({ file, workload, rule, severity, count }: BaselineEntry) =>
      [file, workload, rule, severity].every((part) => typeof part === 'string') && Number.isInteger(count)
    return format === FORMAT && accepted.every(isEntry) ? accepted : undefined
  } catch {
    return undefined
  }
}

/**
 * Leaves out the accepted findings. If there are more findings than an entry accepts, any of them may be the new one,
 * so all are kept.
 */
export function withoutAccepted(result: CheckResult, baseline: readonly BaselineEntry[]): CheckResult {
  const accepted = new Map(baseline.map((entry) => [keyOf(entry), entry.count]))
  const exceeded = entriesOf(result.findings).filter((entry) => entry.count > (accepted.get(keyOf(entry)) ?? 0))
  const keys = new Set(exceeded.map(keyOf))
  const findings = result.findings.filter((finding) => entriesFor(finding).some((entry) => keys.has(keyOf(entry))))
  return { ...result, findings, baselined: result.findings.length - findings.length }
}

function entriesOf(findings: readonly CheckFinding[]): BaselineEntry[] {
  const groups = groupBy(findings.flatMap(entriesFor), keyOf)
  return [...groups.values()].map((group) => ({ ...(group[0] as BaselineEntry), count: group.length }))
}

/**
 * Returns an entry for each affected workload, so that a new service which shares a faulty Dockerfile is a new finding.
 */
function entriesFor({ file, rule, severity, workload, affects }: CheckFinding): BaselineEntry[] {
  const names = new Set([workload, ...affects.map(({ name }) => name)])
  return [...names].map((name) => ({ file, workload: name, rule, severity, count: 1 }))
}

function keyOf({ file, workload, rule, severity }: BaselineEntry): string {
  return [file, workload, rule, severity].join('\0')
}
