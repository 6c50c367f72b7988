// The same shape as a queue in queues.js, for transactions that each insert one order.
import { randomUUID } from 'node:crypto'
import { postgresStore } from 'lameduck/postgres'
import { mapConcurrently } from '../support/schedule.js'

export const CLIENTS = 10
const ORDER = { item: 'duck', quantity: 2 }

export async function createOrders(pool) {
  await pool.query('CREATE TABLE orders (id bigserial PRIMARY KEY, item text, quantity integer)')
}

async function insertOrder(tx) {
  const text = 'INSERT INTO orders (item, quantity) VALUES ($1, $2) RETURNING *'
  return (await tx.query(text, [ORDER.item, ORDER.quantity])).rows[0]
}

function repeating(transact) {
  return {
    async drain(count) {
      const began = performance.now()
      await mapConcurrently(Array.from({ length: count }), CLIENTS, transact)
      return (count / (performance.now() - began)) * 1000
    },
  }
}

export function plainTransactions(pool) {
  return repeating(async () => {
    const client = await pool.connect()
    try {
      await client.query('BEGIN')
      await insertOrder(client)
      await client.query('COMMIT')
    } finally {
      client.release()
    }
  })
}

/** The stored keys fall in a thousand scopes, and new ones land at random among them. */
export async function idempotentTransactions(pool, prefix, { stored = 0 } = {}) {
  const store = await postgresStore(pool, { prefix })
  await pool.query(`INSERT INTO ${prefix}keys (kind, scope, key, fingerprint, result, expires_at)
    SELECT 'request', n * 1000::bigint / ${stored + 1}, md5(n::text), md5(n::text), '{}',
      (date_part('epoch', now()) * 1000)::bigint + 3600000 + n FROM generate_series(1, ${stored}) n`)
  if (stored > 0) await pool.query(`VACUUM ANALYZE ${prefix}keys`)
  const newKey = () => ({ scope: String(Math.floor(Math.random() * 1000)), key: randomUUID(), request: ORDER })
  return repeating(() => store.idempotent(newKey(), insertOrder))
}
