// This file finds and closes silent connections, which wait for an answer that will never come. It reads pg's private
// `connection`, `readyForQuery`, `processID` and active query. A client that lacks those fields is left alone.
import type { Socket } from 'node:net'
import type { Client, PoolClient } from 'pg'
import { LameduckError } from '../../common/errors.js'
import { within } from '../../common/wait.js'
import type { PoolView } from './connections.js'
import { isIdle } from './transaction-status.js'

/** This marker begins each statement that the store sends outside a transaction. */
export const OWN_STATEMENT = '/* lameduck */ '

const SCAN_INTERVAL_MS = 1000
const FIRST_PROBE_MS = 4000
/** An answer that was on its way at the first probe has arrived by the second probe. */
const SECOND_PROBE_MS = 2000
const LATER_PROBES_MS = 10_000
const PROBE_TIMEOUT_MS = 5000
/**
 * The server reports a session as idle until it has read a statement's whole text, so a long text gets time to arrive.
 */
const MIN_UPLOAD_CHARS_PER_MS = 10

/** A statement may be in a pooler's queue, where the server cannot see it. */
const POOLER_QUEUE_MS = 10_000
/**
 * A pooler may serve a probe over a silent server connection, which it drops when the probe leaves. So after a probe
 * gets no answer, this many are sent at once.
 */
const PROBES_AFTER_NO_ANSWER = 16

/**
 * The probe's query, which lists the sessions that are working. A session whose state is hidden from this role counts
 * as working. `text` is the start of a statement that this login has been running for over a second, which includes any
 * that was running at the previous probe. `text` is empty if the statement is hidden.
 */
const WORKING = `SELECT pg_backend_pid() AS own, pid,
  CASE WHEN usename = session_user AND datname = current_database() AND pid <> pg_backend_pid() THEN
    CASE WHEN query_start IS NULL THEN '' WHEN query_start < now() - interval '1 second' THEN query END END AS text
  FROM pg_stat_activity WHERE pid = pg_backend_pid() OR state IS NULL OR state NOT LIKE 'idle%'`

interface Activity {
  own: number
  pid: number
  text: string | null
}

interface ServerView {
  readonly isBehindPooler: boolean
  /** Returns undefined while the answer is not known. */
  isWorkingFor(client: Client, wait: ClientWait): boolean | undefined
}

interface PgClientInternals {
  connection?: { stream?: Partial<Socket> }
  readyForQuery?: boolean
  processID?: number | null
  _activeQuery?: { text?: string } | null
  activeQuery?: { text?: string } | null
}

/** An unbroken wait of one client, in which no byte has arrived. */
interface ClientWait {
  readonly bytesRead: number
  readonly since: number
  probeAt: number
  /** Whether the server has said once that it is not working for this client. */
  wasReportedIdle: boolean
}

const internalsOf = (client: Client) => client as unknown as PgClientInternals
export const socketOf = (client: Client) => internalsOf(client).connection?.stream
const ignore = () => {}

/**
 * Closes connections that wait for an answer which will never come, as after a failover. Time alone cannot tell such a
 * wait from a slow statement, so the server is asked, over a new connection, whether it is working on the statement.
 */
export class SilenceWatch {
  readonly #pool: PoolView
  #waits = new Map<Client, ClientWait>()
  #timer: NodeJS.Timeout | undefined
  #isProbing = false
  #probeCount = 1
  /** When a connection was last known to be silent. A read that was already waiting then is not on a slow replica. */
  #provenAt = Number.NEGATIVE_INFINITY

  constructor(pool: PoolView) {
    this.#pool = pool
  }

  /** The watch stops by itself once the pool is empty, so a pool that has ended is not kept in memory. */
  start(): void {
    this.#timer ??= setInterval(() => this.#scan(), SCAN_INTERVAL_MS).unref()
  }

  #scan(): void {
    const clients = this.#pool.clients()
    if (clients.length === 0) {
      clearInterval(this.#timer)
      this.#timer = undefined
    }
    const now = performance.now()
    const earlier = this.#waits
    this.#waits = new Map()
    for (const client of clients) {
      const bytesRead = bytesReadIfWaiting(client)
      if (bytesRead === undefined) continue
      const wait = earlier.get(client)
      const isSame = wait?.bytesRead === bytesRead
      const probeAt = now + FIRST_PROBE_MS + statementOf(client).length / MIN_UPLOAD_CHARS_PER_MS
      this.#waits.set(client, isSame ? wait : { bytesRead, since: now, probeAt, wasReportedIdle: false })
    }
    const overdue = [...this.#waits].filter(([, { probeAt }]) => probeAt <= now)
    if (overdue.length > 0 && !this.#isProbing) void this.#closeIfSilent(overdue)
  }

  async #closeIfSilent(overdue: [Client, ClientWait][]): Promise<void> {
    this.#isProbing = true
    // A server that cannot be reached proves nothing, and is probed again.
    const server = await Promise.any(Array.from({ length: this.#probeCount }, () => this.#probe())).catch(ignore)
    if (server) this.#probeCount = 1
    this.#isProbing = false
    const suspects: [Client, ClientWait][] = []
    for (const [client, wait] of overdue) {
      const working = server?.isWorkingFor(client, wait)
      if (working === false && wait.wasReportedIdle && bytesReadIfWaiting(client) === wait.bytesRead)
        suspects.push([client, wait])
      wait.wasReportedIdle = working === false
      wait.probeAt = performance.now() + (working ? LATER_PROBES_MS : SECOND_PROBE_MS)
    }
    if (suspects.some(([client]) => !server?.isBehindPooler || !mayBeOnReplica(client)))
      this.#provenAt = performance.now()
    const silent = suspects.filter(([, { since }]) => since <= this.#provenAt).map(([client]) => client)
    if (silent.length === 0) return
    // The free connections are likely to be silent too, and each would cost its next borrower the same wait.
    for (const client of this.#pool.clients()) this.#pool.dropIfFree(client)
    const message = 'The connection went silent, and the database is not working on its statement, which may have run.'
    for (const client of silent) {
      client.on('error', ignore)
      socketOf(client)?.destroy?.(new LameduckError('LAMEDUCK_CONNECTION_SILENT', message))
    }
  }

  async #probe(): Promise<ServerView> {
    const prober = await this.#pool.connectOutsidePool(PROBE_TIMEOUT_MS)
    try {
      const answer = prober.query<Activity>(WORKING)
      if (!(await within(PROBE_TIMEOUT_MS, answer, { holdProcess: false }))) throw new Error('No answer came.')
      const { rows } = await answer
      // A pooler makes up its clients' process ids.
      const isBehindPooler = Number(rows[0]?.own) !== internalsOf(prober).processID
      return { isBehindPooler, isWorkingFor: isBehindPooler ? byText(rows) : byProcess(rows) }
    } catch (error) {
      this.#probeCount = PROBES_AFTER_NO_ANSWER
      throw error
    } finally {
      prober.end().catch(ignore)
    }
  }
}

function byProcess(rows: Activity[]): ServerView['isWorkingFor'] {
  const working = new Set<unknown>(rows.filter(({ own, pid }) => pid !== own).map(({ pid }) => Number(pid)))
  return (client) => working.has(internalsOf(client).processID)
}

/** A pooler serves its queue in order, so a statement that was sent before the probe has reached the server. */
function byText(rows: Activity[]): ServerView['isWorkingFor'] {
  return (client, { since }) => {
    const statement = statementOf(client)
    if (rows.some(({ text }) => text !== null && (statement === '' || statement.startsWith(text)))) return true
    return performance.now() - since < POOLER_QUEUE_MS ? undefined : false
  }
}

/** A pooler may send a read to a server that was not asked. The store's own reads are short, wherever they run. */
function mayBeOnReplica(client: Client): boolean {
  const statement = statementOf(client)
  const needsPrimary = !isIdle(client as PoolClient) || /^\s*(begin|start|insert|update|delete)\b/i.test(statement)
  return !needsPrimary && !statement.startsWith(OWN_STATEMENT)
}

/** Bytes that have arrived and lie unread mean a slow reader, not a silent server. */
function bytesReadIfWaiting(client: Client): number | undefined {
  const socket = socketOf(client)
  return internalsOf(client).readyForQuery || socket?.readableLength !== 0 ? undefined : socket.bytesRead
}

/**
 * Returns the text of the client's active statement, or an empty string if it is not known. Newer versions of pg warn
 * when the older field name is read.
 */
function statementOf(client: Client): string {
  const internals = internalsOf(client)
  return ('_activeQuery' in internals ? internals._activeQuery : internals.activeQuery)?.text ?? ''
}
