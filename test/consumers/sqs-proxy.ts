import { once } from 'node:events'
import { createServer } from 'node:http'
import { text } from 'node:stream/consumers'

/**
 * Stands between a worker and moto. `intercept({ action, input, forward })` may resolve to an answer of its own,
 * `{ status, body }`; if it throws, the connection is reset. `env` sends a worker through it.
 */
export async function startSqsProxy(t, target, intercept = () => {}) {
  const calls = []
  const server = createServer(async (request, response) => {
    try {
      const { authorization, 'content-type': type, 'x-amz-target': operation } = request.headers
      const call = { action: operation.split('.')[1], input: JSON.parse(await text(request)) }
      calls.push(call)
      async function forward(input = call.input) {
        const headers = { authorization, 'content-type': type, 'x-amz-target': operation }
        const answer = await fetch(target, { method: 'POST', headers, body: JSON.stringify(input) })
        return { status: answer.status, body: await answer.json() }
      }
      const { status, body } = (await intercept({ ...call, forward })) ?? (await forward())
      response.writeHead(status, { 'content-type': type }).end(JSON.stringify(body))
    } catch {
      response.destroy()
    }
  })
  await once(server.listen(0, '127.0.0.1'), 'listening')
  t.onTestFinished(() => server.close().closeAllConnections())
  return {
    env: { AWS_ENDPOINT_URL_SQS: `http://127.0.0.1:${server.address().port}` },
    inputsOf: (action) => calls.filter((call) => call.action === action).map(({ input }) => input),
  }
}
