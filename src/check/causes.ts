import { groupBy } from './collections.js'
import type { CheckFinding } from './result.js'

/** Removes the places that a message cites, which differ between overlays and between copies of one manifest. */
export function withoutPlaces(message: string): string {
  return message.replace(/\([^()]*:\d+\)/g, '()')
}

/**
 * Merges the findings that one change would clear, as when overlays share a base or workloads share a Dockerfile. If
 * the cause is an error for any workload, the merged finding is that error.
 */
export function oneForEachCause(findings: readonly CheckFinding[]): CheckFinding[] {
  const causeOf = ({ rule, file, line, message, fix, cause }: CheckFinding) =>
    [rule, file, line, cause ?? withoutPlaces(message), fix].join('\0')
  return [...groupBy(findings, causeOf).values()].map((repeats) => {
    const worst = repeats.find(({ severity }) => severity === 'error') ?? (repeats[0] as CheckFinding)
    return { ...worst, affects: [...new Set([worst, ...repeats].flatMap(({ affects }) => affects))] }
  })
}
