import { once } from 'node:events'
import { createServer } from 'node:http'
import { createLifecycle, httpServer } from 'lameduck'
import pino from 'pino'

const transport = pino.transport({ target: process.env.LOG_TRANSPORT ?? 'pino/file' })
const server = createServer((_request, response) => response.end('hello\n'))

const life = createLifecycle({ logger: pino(transport) })
life.onExit('log', () => Promise.all([once(transport, 'close'), transport.end()]))
life.add(httpServer(server.listen(process.env.PORT ?? 3000)))
await life.start()
