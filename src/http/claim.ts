import type { Server } from 'node:net'
import { invalidOption } from '../common/errors.js'

/** The mark is on the server itself, where the preload's copy of this code and the package's both find it. */
const CLAIM = Symbol.for('lameduck.server')

interface Claim {
  /** Set if the preload holds the server. It lets go as soon as the app adds that server itself. */
  handOver: (() => void) | undefined
}

export function isClaimed(server: Server): boolean {
  return CLAIM in server
}

/** Makes the caller the only one that drains this server. */
export function claimServer(server: Server, handOver?: () => void): void {
  const earlier: Claim | undefined = Reflect.get(server, CLAIM)
  if (earlier && !earlier.handOver) throw invalidOption('This server has been added before. Add it once.')
  earlier?.handOver?.()
  Object.defineProperty(server, CLAIM, { value: { handOver } satisfies Claim, configurable: true })
}

export function releaseClaim(server: Server): void {
  Reflect.deleteProperty(server, CLAIM)
}
