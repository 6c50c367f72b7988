import { setTimeout as sleep } from 'node:timers/promises'
import { Pool } from 'undici'

const FIRST_RETRY_DELAY = 250
const LONGEST_RETRY_DELAY = 4000
const CONNECTIONS = 500

/** Places `rate` orders a second, however slow the answers are. Each is retried with its key until it is accepted. */
export function startClients(url, rate, signal) {
  // When a replica breaks off, HAProxy closes a reused client connection and logs nothing, so no cause could be named.
  // Hence one connection for each attempt. HAProxy's own connections to the replicas are kept alive.
  const pool = new Pool(url, { connections: CONNECTIONS, pipelining: 0 })
  const references = []
  const attempts = []
  const orders = []

  async function send(reference) {
    const attempt = { id: attempts.length, began: performance.now() }
    attempts.push(attempt)
    try {
      const { statusCode, body } = await pool.request({
        method: 'POST',
        path: '/orders',
        headers: { 'content-type': 'application/json', 'idempotency-key': reference, 'x-attempt': `${attempt.id}` },
        body: JSON.stringify({ reference, item: 'tea' }),
      })
      await body.text()
      attempt.outcome = statusCode
    } catch (error) {
      attempt.outcome = error.code ?? error.name
    }
    return Object.assign(attempt, { ended: performance.now(), ok: attempt.outcome >= 200 && attempt.outcome < 300 })
  }

  async function place(reference) {
    for (let delay = FIRST_RETRY_DELAY; !signal.aborted && !(await send(reference)).ok; delay *= 2) {
      await sleep(Math.min(delay, LONGEST_RETRY_DELAY))
    }
  }

  const began = performance.now()
  const timer = setInterval(() => {
    while (references.length < ((performance.now() - began) / 1000) * rate) {
      references.push(`order-${references.length}`)
      orders.push(place(references.at(-1)))
    }
  }, 1000 / rate)

  return {
    references,
    attempts,
    /** Places no more orders, and resolves once all are accepted. */
    async finish() {
      clearInterval(timer)
      await Promise.all(orders)
      signal.throwIfAborted()
    },
    async stop() {
      clearInterval(timer)
      await pool.destroy()
    },
  }
}
