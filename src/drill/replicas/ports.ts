import { randomInt } from 'node:crypto'
import { once } from 'node:events'
import { createServer, type Server } from 'node:net'
import { CannotRun } from '../errors.js'

export const LOOPBACK = '127.0.0.1'

export const originOf = (port: number) => `http://${LOOPBACK}:${port}`

/**
 * A replica's port is unbound while the replica starts, and again while the router sends to it after its exit. No other
 * program may take the port then. So ports come from below the ranges that kernels hand out, in blocks, and a drill
 * reserves a block against other drills by listening on the block's first port.
 */
const MIN_PORT = 10_200
const PORTS_PER_BLOCK = 200
/** A service may also use the ports just after its own. */
export const MAX_PORT_OFFSET = 3
const PORTS_PER_REPLICA = MAX_PORT_OFFSET + 1
const untriedBlocks = Array.from({ length: 112 }, (_, index) => MIN_PORT + index * PORTS_PER_BLOCK)
const untriedPorts: number[] = []

/** Never returns a port twice, since a router that still sends to a dead replica must not reach its successor. */
export async function unusedPort(): Promise<number> {
  for (;;) {
    while (untriedPorts.length === 0) await claimBlock()
    const port = takeAny(untriedPorts)
    const trial = await listenOn(port)
    if (!trial) continue
    await once(trial.close(), 'close')
    return port
  }
}

async function claimBlock(): Promise<void> {
  if (untriedBlocks.length === 0) {
    throw new CannotRun(`No port is left on ${LOOPBACK} for another replica. Lower --rounds, --replicas or --kill.`)
  }
  const first = takeAny(untriedBlocks)
  const claim = await listenOn(first)
  if (!claim) return
  claim.unref()
  for (let port = first + PORTS_PER_REPLICA; port < first + PORTS_PER_BLOCK; port += PORTS_PER_REPLICA)
    untriedPorts.push(port)
}

function takeAny(numbers: number[]): number {
  return numbers.splice(randomInt(numbers.length), 1)[0] as number
}

async function listenOn(port: number): Promise<Server | undefined> {
  const server = createServer((socket) => socket.destroy()).listen(port, LOOPBACK)
  try {
    await once(server, 'listening')
    return server
  } catch (error) {
    if ((error as NodeJS.ErrnoException).code === 'EADDRINUSE') return undefined
    throw error
  }
}

/** Where a service answers its probes, if not on its main port. */
export type ProbePort =
  /** Only a container can have a fixed port, since other replicas share this machine's ports. */
  | { readonly kind: 'fixed'; readonly port: number }
  | { readonly kind: 'offset'; readonly offset: number }
  /** The service reads the port from this variable, which the drill sets. */
  | { readonly kind: 'variable'; readonly name: string }

/**
 * Returns the local port that answers a replica's probes. The few ports after a replica's own are kept free for this.
 */
export function probePortOf(probePort: ProbePort | undefined, mainPort: number): number {
  if (!probePort) return mainPort
  return mainPort + (probePort.kind === 'offset' ? probePort.offset : 1)
}

export function probePortVariables(probePort: ProbePort | undefined, mainPort: number): Record<string, string> {
  return probePort?.kind === 'variable' ? { [probePort.name]: String(probePortOf(probePort, mainPort)) } : {}
}
