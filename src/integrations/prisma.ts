// Prisma hides its pool and its transactions' clients. This adapter captures both when Prisma's engine asks the pg
// adapter to begin.
import { AsyncLocalStorage } from 'node:async_hooks'
import type { Pool, PoolClient } from 'pg'
import { MAX_TIMER_MS } from '../common/duration.js'
import { invalidOption } from '../common/errors.js'
import { unsupportedLibrary } from '../common/libraries.js'
import { wrapMethod } from '../common/wrap-method.js'
import type { Row } from '../store/database.js'
import type { PostgresAdapter } from '../store/postgres/adapter.js'
import { queryAlone } from '../store/postgres/client.js'
import { fromPgLibrary } from '../store/postgres/library.js'
import { connectionsOf, isPool } from '../store/postgres/pg.js'

/** The part of a `PrismaClient`, with or without extensions, that the adapter needs. */
export interface PrismaClientLike<Tx> {
  $transaction(work: (tx: Tx) => Promise<unknown>, options?: { maxWait?: number; timeout?: number }): Promise<unknown>
}

interface AdapterFactory {
  adapterName?: string
  connect(): Promise<object>
}

interface DriverAdapter {
  underlyingDriver?(): unknown
  startTransaction(...args: unknown[]): Promise<DriverTransaction>
}

interface DriverTransaction {
  client: PoolClient
  /** This method sends nothing, and only gives the client back. */
  rollback(): Promise<void>
}

/** What the adapter has learned about one Prisma engine, which a client shares with its extensions. */
interface EngineWatch {
  readonly ready: Promise<void>
  pool?: Pool
}

/** The store's `idleTimeout` and the pool's own timeout take the place of Prisma's limits. */
const NO_LIMITS = { maxWait: MAX_TIMER_MS, timeout: MAX_TIMER_MS }

const watches = new WeakMap<object, EngineWatch>()
const reporting = new WeakSet<object>()
const starting = new AsyncLocalStorage<{ watch: EngineWatch; begun?: DriverTransaction }>()
/** The open transactions, by Prisma's id for each. */
const open = new Map<unknown, DriverTransaction>()

const unsupported = (problem: string) =>
  unsupportedLibrary('fromPrisma', '@prisma/client', '7, or 6.16 or later with engineType = "client"', problem)

/**
 * Joins the store to Prisma on `@prisma/adapter-pg`. `tx` is the client that `$transaction` gives its callback.
 *
 * @example
 * const store = await postgresStore(fromPrisma(prisma))
 */
export function fromPrisma<Tx>(prisma: PrismaClientLike<Tx>): PostgresAdapter<Tx> {
  if (typeof prisma?.$transaction !== 'function' || idOf(prisma) !== undefined) {
    throw invalidOption('fromPrisma takes a PrismaClient (not a transaction).')
  }
  const { _engine: engine, _engineConfig: config } = Object(prisma)
  if (typeof engine?.transaction !== 'function' || !config) throw unsupported('its client does not show its engine')
  if (config.adapter?.adapterName !== '@prisma/adapter-pg') {
    throw invalidOption('fromPrisma needs the pg adapter: new PrismaClient({ adapter: new PrismaPg(…) }).')
  }
  const watch = watches.get(engine) ?? startWatching(engine, config.adapter)
  async function transaction(work: (tx: Tx) => Promise<unknown>) {
    await watch.ready
    let id: unknown
    try {
      await prisma.$transaction((tx) => {
        id = idOf(tx)
        return work(tx)
      }, NO_LIMITS)
    } finally {
      // Prisma 6 keeps a client whose COMMIT or ROLLBACK has failed, so restarts would use up the pool.
      await open.get(id)?.rollback()
    }
  }
  return fromPgLibrary<Tx>({
    unsupported,
    transaction,
    connections: () => watch.pool && connectionsOf(watch.pool),
    async query(statement): Promise<Row[]> {
      // After $disconnect(), Prisma makes a new pool when it is next used.
      if (!watch.pool || watch.pool.ending) await transaction(async () => {})
      return queryAlone(watch.pool as Pool, statement)
    },
    clientOf: (candidate) => open.get(idOf(candidate))?.client,
    divert(tx, client) {
      Object.assign(open.get(idOf(tx)) as DriverTransaction, { client })
    },
  })
}

/**
 * Returns the id of a client's transaction. Prisma passes that id to each of the client's lazy promises, as soon as the
 * promise is awaited.
 */
function idOf(client: unknown): unknown {
  let id: unknown
  const note = async (transaction?: { id: unknown }) => {
    id = transaction?.id
  }
  Object(client)._createPrismaPromise?.(note).then()
  return id
}

function startWatching(engine: object, factory: AdapterFactory): EngineWatch {
  // An adapter that is never used opens no connection. This spare adapter only gives access to the prototype of the
  // adapter that Prisma holds.
  const watch: EngineWatch = { ready: factory.connect().then((spare) => reportStarts(Object.getPrototypeOf(spare))) }
  watches.set(engine, watch)
  wrapMethod(engine, 'transaction', async (transaction, args) => {
    if (args[0] !== 'start') return transaction(...args)
    const start: { watch: EngineWatch; begun?: DriverTransaction } = { watch }
    const info = await starting.run(start, transaction, ...args)
    // A nested transaction is a savepoint, and has the id of its parent.
    if (start.begun) keepWhileOpen(Object(info).id, start.begun)
    return info
  })
  return watch
}

/**
 * Captures the pool and the client of each transaction that a watched engine begins. The adapters of Prisma clients
 * that no store uses work as before.
 */
function reportStarts(prototype: DriverAdapter): void {
  if (reporting.has(prototype)) return
  reporting.add(prototype)
  wrapMethod<DriverAdapter>(prototype, 'startTransaction', async (startTransaction, args, adapter) => {
    const start = starting.getStore()
    const pool = adapter.underlyingDriver?.()
    if (!start || !isPool(pool)) return startTransaction(...args)
    start.watch.pool = pool
    connectionsOf(pool)
    start.begun = (await startTransaction(...args)) as DriverTransaction
    return start.begun
  })
}

/** The adapter's `commit` and `rollback` give the client back to the pool, also after one of Prisma's timeouts. */
function keepWhileOpen(id: unknown, tx: DriverTransaction): void {
  open.set(id, tx)
  for (const name of ['commit', 'rollback']) {
    wrapMethod(tx, name, (giveBack, args) => {
      open.delete(id)
      return giveBack(...args)
    })
  }
}
