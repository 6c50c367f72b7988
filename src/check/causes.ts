import { groupBy } from './collections.js'
import type { CheckFinding } from './result.js'

/** A message without the places that it cites, which differ between overlays and copies of one manifest. */
export function withoutPlaces(message: string): string {
  return message.replace(/\([^()]*:\d+\)/g, '()')
}

/**
 * Merges the findings that one change would clear: those of overlays that share a base, or of workloads that share a
 * Dockerfile. If one overlay makes the cause an error, the merged finding is that error.
 */
export function oneForEachCause(findings: readonly CheckFinding[]): CheckFinding[] {
  const causeOf = ({ rule, file, line, message, fix }: CheckFinding) =>
    [rule, file, line, withoutPlaces(message), fix].join('\0')
  return [...groupBy(findings, causeOf).values()].map((repeats) => {
    const worst = repeats.find(({ severity }) => severity === 'error') ?? (repeats[0] as CheckFinding)
    return { ...worst, affects: [...new Set([worst, ...repeats].flatMap(({ affects }) => affects))] }
  })
}
