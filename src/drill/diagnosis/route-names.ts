import type { Setup } from '../result.js'

export function routeNames(lines: readonly number[], { requests, feed }: Setup): string {
  if (feed !== undefined) return 'the feed command'
  return lines.map((line) => `${requests[line]?.method} ${requests[line]?.path}`).join(', ')
}
