import { TRY_AGAIN } from '../outcomes.js'
import type { Timeline } from '../timeline.js'
import type { Scene } from './causes.js'

/**
 * Counts, by status, the 4xx answers that a working route gave only once it was being stopped. Those that ask for
 * another try are left out: a rate limit may run out at any moment.
 */
export function unexpectedStatuses({ requests }: Timeline, { census }: Scene): Map<number, number> {
  const unexpected = new Map<number, number>()
  if (census.clientErrors === 0) return unexpected
  const usual = census.routes.map(() => new Set<number>())
  for (const request of requests) if (census.isUndisturbed(request)) usual[request.line]?.add(request.status)
  for (const { line, status } of requests) {
    if (status < 400 || status >= 500 || TRY_AGAIN.includes(status)) continue
    if (usual[line]?.size && !usual[line].has(status)) unexpected.set(status, (unexpected.get(status) ?? 0) + 1)
  }
  return unexpected
}
