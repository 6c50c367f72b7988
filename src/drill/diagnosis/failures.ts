import type { FailureKind } from '../result.js'
import type { RequestFacts } from '../timeline.js'

export function failureOf({ ending, status }: Pick<RequestFacts, 'ending' | 'status'>): FailureKind | undefined {
  if (ending !== 'answered') return ending
  return status >= 500 ? '5xx' : undefined
}

export function noFailures(): Record<FailureKind, number> {
  return { refused: 0, reset: 0, truncated: 0, timeout: 0, '5xx': 0, other: 0 }
}
