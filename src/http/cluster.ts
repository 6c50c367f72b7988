import cluster from 'node:cluster'
import { once } from 'node:events'
import { connect, createServer, type Server } from 'node:net'
import { setTimeout as sleep } from 'node:timers/promises'

/** When all workers are stopped, their signals arrive within this time of each other. */
const SIGNAL_SKEW_MS = 100
/**
 * Workers beyond this number go unnoticed by their siblings. That is safe, since a worker with no known sibling keeps
 * accepting.
 */
const MAX_SLOTS = 128

export interface SiblingCheck {
  /** Gives up this worker's slot, and resolves to whether a sibling that is not stopping still holds one. */
  leave(): Promise<boolean>
}

/**
 * Lets a cluster worker find out whether it stops alone. A worker that stops alone must stop accepting, or the primary
 * would send it connections for ever. Workers that stop together must keep accepting, or the port would close.
 *
 * To tell the two cases apart with no help from the primary, each running worker holds a numbered slot. A slot is an
 * abstract Unix socket, which the primary never sees and which the kernel frees if its holder dies. The last worker to
 * leave always finds every slot empty, so the port is served to the end in any order of events.
 */
export function joinSiblings(server: Server): SiblingCheck | undefined {
  // Only Linux has abstract sockets. Elsewhere a worker keeps accepting through its drain.
  if (!cluster.isWorker || process.platform !== 'linux') return undefined
  const address = server.address()
  // PM2 is the primary of unrelated apps, so each of the app's ports has slots of its own.
  const port = typeof address === 'object' ? address?.port : 'path'
  const slots = Array.from({ length: MAX_SLOTS }, (_, slot) => `\0lameduck-${process.ppid}-${port}-${slot}`)
  const untried = [...slots]
  const holder = createServer((socket) => socket.destroy())
  const takeNextSlot = () => untried.length > 0 && holder.listen({ path: untried.shift(), exclusive: true }).unref()
  holder.on('error', takeNextSlot)
  takeNextSlot()

  return {
    async leave() {
      untried.length = 0
      holder.close()
      await sleep(SIGNAL_SKEW_MS, undefined, { ref: false })
      return (await Promise.all(slots.map(isHeld))).includes(true)
    },
  }
}

async function isHeld(slot: string): Promise<boolean> {
  const socket = connect(slot)
  try {
    await once(socket, 'connect')
    return true
  } catch {
    return false
  } finally {
    socket.destroy()
  }
}
