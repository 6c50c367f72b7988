// PostgreSQL ends every answer by saying whether a transaction is open. Recent versions of pg keep that status. For
// older versions, this file reads the status from the client's private `connection`.
// See https://github.com/brianc/node-postgres/pull/3645
import type { EventEmitter } from 'node:events'
import type { PoolClient } from 'pg'

interface AnyClient {
  getTransactionStatus?(): string | null
  connection?: Partial<EventEmitter>
  /** This field is undefined until the client has connected. */
  readyForQuery?: boolean
}

const IDLE = 'I'
/** These statuses mean that a transaction is open, or has failed and awaits its rollback. */
const OPEN: unknown[] = ['T', 'E']
/**
 * This status means that the client came from elsewhere than the store's pool, and has had no answer since it was first
 * seen.
 */
const UNKNOWN = 'unknown'

/** The key is the connection, because a client may be behind a proxy. */
const statuses = new WeakMap<object, string>()

function statusOf(client: AnyClient | undefined, atFirstSight: string): string | null | undefined {
  if (typeof client?.getTransactionStatus === 'function') return client.getTransactionStatus()
  const connection = client?.connection
  if (typeof connection?.prependListener !== 'function') return undefined
  if (!statuses.has(connection)) {
    statuses.set(connection, atFirstSight)
    // pg's own listener submits the next statement, which must see the new status.
    connection.prependListener('readyForQuery', ({ status }) => statuses.set(connection, status))
  }
  return statuses.get(connection)
}

/** A client that a pool is handing out has not begun a transaction yet. */
export function followStatus(client: PoolClient): void {
  statusOf(client, IDLE)
}

export function isInTransaction(client: PoolClient): boolean {
  return OPEN.includes(statusOf(client, UNKNOWN))
}

export function hasUnknownStatus(client: PoolClient): boolean {
  return statusOf(client, UNKNOWN) === UNKNOWN && (client as AnyClient).readyForQuery !== undefined
}

export function isIdle(client: PoolClient): boolean {
  return statusOf(client, UNKNOWN) === IDLE
}
