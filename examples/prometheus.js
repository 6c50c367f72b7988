import { createServer } from 'node:http'
import { createLifecycle, httpServer } from 'lameduck'
import { prometheusMetrics } from 'lameduck/prometheus'
import { register } from 'prom-client'

const server = createServer(async (request, response) => {
  if (request.url !== '/metrics') return response.end('hello\n')
  response.setHeader('content-type', register.contentType).end(await register.metrics())
})

const life = createLifecycle()
life.add(prometheusMetrics())
life.add(httpServer(server.listen(process.env.PORT ?? 3000)))
await life.start()
