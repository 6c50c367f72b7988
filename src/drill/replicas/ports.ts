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
const LOWEST_PORT = 10_200
const BLOCK = 200
/** A service may also use the ports just after its own. */
export const MAX_PORT_OFFSET = 3
const SPACING = MAX_PORT_OFFSET + 1
const untriedBlocks = Array.from({ length: 112 }, (_, index) => LOWEST_PORT + index * BLOCK)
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
  for (let port = first + SPACING; port < first + BLOCK; port += SPACING) untriedPorts.push(port)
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
