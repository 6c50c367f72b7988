import { setTimeout as sleep } from 'node:timers/promises'
import { Pool } from 'undici'

const FIRST_RETRY_DELAY = 250
const LONGEST_RETRY_DELAY = 4000
const RECONNECT_DELAY = 500
const CONNECTIONS = 500

/**
 * Places `rate` orders and starts one export each second, however slow the answers are. Each is retried with its key
 * until it is accepted, and each export's event stream is followed to its last event.
 */
export function startClients(url, rate, signal, fail) {
  // When a replica breaks off, HAProxy closes a reused client connection and logs nothing, so no cause could be named.
  // Hence one connection for each attempt. HAProxy's own connections to the replicas are kept alive.
  const pool = new Pool(url, { connections: CONNECTIONS, pipelining: 0 })
  const references = []
  const exportIds = []
  const attempts = []
  const errands = []

  async function send(kind, { headers, ...request }, previous) {
    const attempt = { id: attempts.length, kind, previous: previous?.id, began: performance.now(), text: '' }
    attempts.push(attempt)
    try {
      const response = await pool.request({ ...request, headers: { ...headers, 'x-attempt': `${attempt.id}` } })
      attempt.text = await response.body.text()
      attempt.outcome = response.statusCode
      attempt.replayed = response.headers['idempotent-replayed'] === 'true'
    } catch (error) {
      attempt.outcome = error.code ?? error.name
    }
    return Object.assign(attempt, { ended: performance.now(), ok: attempt.outcome >= 200 && attempt.outcome < 300 })
  }

  async function post(kind, key, body) {
    const headers = { 'content-type': 'application/json', 'idempotency-key': key }
    const request = { method: 'POST', path: `/${kind}s`, headers, body: JSON.stringify(body) }
    let attempt
    for (let delay = FIRST_RETRY_DELAY; ; delay *= 2) {
      attempt = await send(kind, request, attempt)
      if (attempt.ok) return attempt
      await sleep(Math.min(delay, LONGEST_RETRY_DELAY), undefined, { signal })
    }
  }

  async function followExport(key) {
    const { id } = JSON.parse((await post('export', key, {})).text)
    exportIds.push(id)
    const request = { method: 'GET', path: `/exports/${id}/events`, headers: { accept: 'text/event-stream' } }
    while (!/"state":"(done|dead)"/.test((await send('stream', request)).text)) {
      await sleep(RECONNECT_DELAY, undefined, { signal })
    }
  }

  const began = performance.now()
  const timer = setInterval(() => {
    while (references.length < ((performance.now() - began) / 1000) * rate) {
      const reference = `order-${references.length}`
      if (references.length % rate === 0) errands.push(followExport(reference).catch(fail))
      references.push(reference)
      errands.push(post('order', reference, { reference, item: 'tea' }).catch(fail))
    }
  }, 1000 / rate)

  return {
    references,
    exportIds,
    attempts,
    /** Starts nothing more, and resolves once every order is accepted and every export has ended. */
    async finish() {
      clearInterval(timer)
      await Promise.all(errands)
      signal.throwIfAborted()
    },
    async stop() {
      clearInterval(timer)
      await pool.destroy()
    },
  }
}
