// The adapter for a library that runs its own transactions on pg clients. The store's statements go straight to the
// client, so none of the library's substitutions, extensions or row mappings reaches them.
import type { PoolClient } from 'pg'
import { type Row, transactionEnded } from '../database.js'
import type { Sql } from '../sql.js'
import type { PostgresAdapter } from './adapter.js'
import { queryInTransaction, speaksProtocol, unlessLost } from './client.js'
import type { Connections } from './connections.js'
import { rolledBack } from './database.js'
import { refuse, TransactionGuard } from './guard.js'

export interface PgLibrary<Tx> {
  /** Calls the library's own transaction method, which commits when `work` resolves and rolls back when it rejects. */
  transaction(work: (tx: Tx) => Promise<void>): Promise<unknown>
  /** Returns the pg client under an open transaction, and undefined for any other value. */
  clientOf(candidate: unknown): PoolClient | undefined
  /** Makes the library send this transaction's statements, its COMMIT included, to `standIn`. */
  divert(tx: Tx, standIn: PoolClient): void
  /** Runs a statement outside any transaction. */
  query(statement: Sql): Promise<Row[]>
  /** The adapter asks for the pool's state each time, because a library replaces its pool when it reconnects. */
  connections(): Connections | undefined
  unsupported(problem: string): Error
}

export function fromPgLibrary<Tx>(library: PgLibrary<Tx>): PostgresAdapter<Tx> {
  const standIns = new WeakMap<object, PoolClient>()
  return {
    get connections() {
      return library.connections()
    },
    isTransaction: (candidate) => library.clientOf(candidate) !== undefined,
    async query(statement, tx, bracket) {
      if (!tx) return library.query(statement)
      const client = standIns.get(tx) ?? library.clientOf(tx)
      if (!client) throw transactionEnded()
      return queryInTransaction(client, statement, bracket)
    },
    async transaction(setUp, work) {
      let finished: { result: Awaited<ReturnType<typeof work>>; hasCommitted(): boolean } | undefined
      await library.transaction(async (tx) => {
        const client = library.clientOf(tx)
        if (!client || !speaksProtocol(client)) {
          throw library.unsupported("its transactions do not show that they run on pg's JavaScript client")
        }
        const { standIn, hasCommitted } = untilTransactionEnds(client)
        standIns.set(tx as object, standIn)
        library.divert(tx, standIn)
        await queryInTransaction(standIn, setUp)
        finished = { result: await unlessLost(client, work(tx)), hasCommitted }
      })
      // No library notices that a COMMIT was answered with ROLLBACK, as it is after a statement that nobody awaited fails.
      if (!finished?.hasCommitted()) throw rolledBack()
      return finished.result
    },
  }
}

/**
 * Gives a stand-in for a client in a transaction, which refuses statements once the server has ended that transaction.
 * A library's own check comes before its hooks, so a statement that has passed that check can still arrive too late.
 */
function untilTransactionEnds(client: PoolClient) {
  const { connection } = client
  const guard = TransactionGuard.of(client)
  let lastCommand = ''
  let hasEnded = false
  function onCommand({ text }: { text: string }): void {
    lastCommand = text
  }
  function onReady({ status }: { status: string }): void {
    if (status !== 'I') return
    hasEnded = true
    connection.off('commandComplete', onCommand).off('readyForQuery', onReady)
  }
  connection.on('commandComplete', onCommand).prependListener('readyForQuery', onReady)

  function query(...args: unknown[]): unknown {
    if (hasEnded) return refuse(client, args, rolledBack())
    guard.turnOn()
    try {
      return Reflect.apply(client.query, client, args)
    } finally {
      guard.turnOff()
    }
  }
  return {
    standIn: new Proxy(client, { get: (target, name) => (name === 'query' ? query : Reflect.get(target, name)) }),
    hasCommitted: () => lastCommand === 'COMMIT',
  }
}
