import { createServer } from 'node:http'
import { createLifecycle, httpServer } from 'lameduck'

const server = createServer((_request, response) => {
  setTimeout(() => response.end('hello\n'), 50)
})

const life = createLifecycle()
life.add(httpServer(server.listen(process.env.PORT ?? 3000)))
await life.start()
