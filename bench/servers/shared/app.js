import { createServer } from 'node:http'

const SLOW_ANSWER = 50

/** The one app behind every contender. `isReady` is for those whose library answers no probes. */
export function createApp(isReady = () => true) {
  const server = createServer((request, response) => {
    switch (request.url) {
      case '/health/live':
        return response.end()
      case '/health/ready':
        response.statusCode = isReady() ? 200 : 503
        return response.end()
      case '/slow':
        return setTimeout(answer, SLOW_ANSWER, response)
      case '/upload':
        return request.resume().on('end', () => answer(response))
      case '/unfinished':
        return response.write('[')
      case '/never':
        return
      default:
        return answer(response)
    }
  })
  if (process.env.KEEP_ALIVE_MS) server.keepAliveTimeout = Number(process.env.KEEP_ALIVE_MS)
  return server
}

export function listen(server) {
  return server.listen(Number(process.env.PORT), '127.0.0.1')
}

function answer(response) {
  response.setHeader('content-type', 'application/json')
  response.end(JSON.stringify({ id: 42, status: 'shipped' }))
}
