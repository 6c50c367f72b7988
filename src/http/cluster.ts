import cluster from 'node:cluster'
import { once } from 'node:events'
import { connect, createServer, type Server } from 'node:net'
import { setTimeout as sleep } from 'node:timers/promises'
import { within } from '../lifecycle/wait.js'

/** When all workers are stopped, their signals arrive within this time of each other. */
const SIGNAL_SKEW = 100
const ANSWER_TIMEOUT = 500

export interface RollCall {
  /** Leaves the roll, and resolves to whether a sibling that is not stopping remains on it. */
  leave(): Promise<boolean>
}

/**
 * A worker that stops alone must stop accepting, or the primary would feed it for ever. Workers that stop together
 * must not, since the port would close. To tell these apart with no help from the primary, running workers share one
 * more loopback listener: it accepts a connection exactly while one of them is left. The last worker to leave always
 * finds it closed, so the port is served to the end in any order of events.
 */
export function joinRollCall(server: Server): RollCall | undefined {
  if (!cluster.isWorker) return undefined
  const address = server.address()
  const port = typeof address === 'object' && address ? address.port : 0
  // Workers share a listener by address, and PM2 is the primary of unrelated apps, so each app port has its own.
  const host = `127.108.${port >> 8}.${port & 255}`
  const roll = createServer((socket) => socket.on('error', () => {}).end('.'))
  // macOS has no such address. Its workers always drain.
  roll.on('error', () => {})
  roll.listen({ host, port: 0 }).unref()

  return {
    async leave() {
      const shared = roll.address()
      roll.close()
      if (typeof shared !== 'object' || !shared) return false
      await sleep(SIGNAL_SKEW, undefined, { ref: false })
      const socket = connect(shared.port, host)
      const answered = await within(ANSWER_TIMEOUT, once(socket, 'data')).catch(() => false)
      socket.destroy()
      return answered
    },
  }
}
