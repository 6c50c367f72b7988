import { STATUS_CODES } from 'node:http'
import { setTimeout as sleep } from 'node:timers/promises'
import express from 'express'
import { idempotencyKey, problemOf } from 'lameduck'
import { isUnavailable } from './database.js'
import { startExport } from './work.js'

const isText = (value) => typeof value === 'string' && /^[^\p{Cc}\p{Cs}]{1,200}$/u.test(value)
const refusal = (status, message) => Object.assign(new Error(message), { status })

export function createApp(db, stopping) {
  const app = express().disable('x-powered-by').use(express.json())

  app.post('/orders', async (request, response) => {
    const { reference, item } = request.body ?? {}
    if (!isText(reference) || !isText(item)) {
      throw refusal(400, 'Send JSON with "reference" and "item", each one line of 1 to 200 characters.')
    }
    const order = { reference, item }
    // With authentication, make the caller the scope, so that nobody can replay another's order.
    const key = { scope: 'orders', key: idempotencyKey(request.headers), request: order }
    const { result, replayed } = await db.store.idempotent(key, (tx) => db.placeOrder(tx, order))
    response.status(201).set('Idempotent-Replayed', String(replayed)).json(result)
  })

  app.post('/exports', async (request, response) => {
    const id = await startExport(db, idempotencyKey(request.headers))
    response.status(202).location(`/exports/${id}`).json({ id })
  })

  async function exportStatus(id) {
    const job = isText(id) && (await db.store.job(id))
    if (job?.name !== 'export') throw refusal(404, 'There is no such export.')
    return { state: job.state, progress: job.progress, result: job.result }
  }

  app.get('/exports/:id', async (request, response) => {
    response.json(await exportStatus(request.params.id))
  })

  // A stop ends this stream. Each event is the whole status, so a client that reconnects has missed nothing.
  app.get('/exports/:id/events', async (request, response) => {
    let sent
    while (!response.destroyed && !response.writableEnded) {
      const status = await exportStatus(request.params.id)
      const event = `data: ${JSON.stringify(status)}\n\n`
      if (!sent) response.writeHead(200, { 'content-type': 'text/event-stream', 'cache-control': 'no-store' })
      if (event !== sent) response.write(event)
      sent = event
      if (status.state === 'done' || status.state === 'dead' || stopping.aborted) break
      await sleep(250)
    }
    response.end()
  })

  return app.use(answerError)
}

function answerError(error, _request, response, _next) {
  if (response.headersSent) return response.end()
  const { status, headers, body } = problemOf(error) ?? problemFor(error)
  if (status >= 500) console.error(status === 503 ? `The database is unavailable: ${error.message}` : error)
  response.status(status).set(headers).json(body)
}

function problemFor(error) {
  if (error.status < 500) return problem(error.status, error.message)
  if (!isUnavailable(error)) return problem(500, 'The request failed.')
  return problem(503, 'The database is unavailable. Send the same request again.', { 'retry-after': '1' })
}

function problem(status, detail, headers) {
  return {
    status,
    headers: { 'content-type': 'application/problem+json', ...headers },
    body: { type: 'about:blank', title: STATUS_CODES[status], status, detail },
  }
}
