import type { Server } from 'node:net'
import { invalidOption } from '../common/errors.js'

/** The claim is stored on the server, because the preload and the package each have a copy of this module. */
const CLAIM = Symbol.for('lameduck.server')

interface ServerClaim {
  /**
   * Set if the preload holds the server. Calling it makes the preload release the server, so that the app can add it.
   */
  handOver: (() => void) | undefined
}

export function isClaimed(server: Server): boolean {
  return CLAIM in server
}

/** Makes the caller the only one that drains this server. A caller that gives `handOver` yields to a later caller. */
export function claimServer(server: Server, handOver?: () => void): void {
  const earlier: ServerClaim | undefined = Reflect.get(server, CLAIM)
  if (earlier && !earlier.handOver) throw invalidOption('This server has been added before. Add it once.')
  earlier?.handOver?.()
  Object.defineProperty(server, CLAIM, { value: { handOver } satisfies ServerClaim, configurable: true })
}

export function releaseClaim(server: Server): void {
  Reflect.deleteProperty(server, CLAIM)
}
