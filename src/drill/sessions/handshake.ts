import { randomUUID } from 'node:crypto'
import { deferred } from '../../common/wait.js'
import type { Answer } from '../load/upstream.js'
import { type DrillPlan, ID, type SessionLine } from '../plan.js'
import type { SessionFacts } from '../timeline.js'
import type { Connect, ConnectionEvents, SessionConnection } from './connection.js'
import { connectHttp1Stream, connectHttp2Stream } from './event-stream.js'
import { connectWebSocket } from './web-socket.js'

export interface OpenSession extends SessionConnection {
  readonly ended: Promise<Pick<SessionFacts, 'ending' | 'code'>>
}

interface Handshake extends Answer {
  readonly session?: OpenSession
}

function connectorOf({ kind }: SessionLine, { protocol }: DrillPlan): Connect {
  if (kind === 'websocket') return connectWebSocket
  return protocol === 'http1' ? connectHttp1Stream : connectHttp2Stream
}

/** Opens sessions, each on a connection of its own, and tracks the connections that are still open. */
export class Handshakes {
  readonly #plan: DrillPlan
  readonly #connections = new Set<SessionConnection>()

  constructor(plan: DrillPlan) {
    this.#plan = plan
  }

  /** Resolves to undefined if the handshake provably never reached the service. */
  async send(line: SessionLine, origin: string, resume: Record<string, string> = {}): Promise<Handshake | undefined> {
    const plan = this.#plan
    const id = randomUUID()
    const headers = {
      'user-agent': 'lameduck-drill',
      ...Object.fromEntries(plan.headers.map(([name, value]) => [name.toLowerCase(), value.replaceAll(ID, id)])),
      ...resume,
    }
    const answer = deferred<Handshake | undefined>()
    const end = deferred<Awaited<OpenSession['ended']>>()
    const failed: ConnectionEvents['failed'] = (ending, status, unexpected) =>
      answer.resolve({ ending, status, unexpected, reused: false })
    const connection = connectorOf(line, plan)(
      { origin, path: line.path.replaceAll(ID, id), headers },
      {
        opened: (status) =>
          answer.resolve({ ending: 'answered', status, reused: false, session: { ...connection, ended: end.promise } }),
        failed,
        refusedUnprocessed: () => answer.resolve(undefined),
        ended: end.resolve,
      },
    )
    this.#connections.add(connection)
    end.promise.then(() => this.#connections.delete(connection))
    const timer = setTimeout(failed, plan.requestTimeout, 'timeout', 0)
    const handshake = await answer.promise
    clearTimeout(timer)
    if (!handshake?.session) connection.destroy()
    return handshake
  }

  get remaining(): number {
    return this.#connections.size
  }

  destroy(): void {
    for (const connection of this.#connections) connection.destroy()
  }
}
