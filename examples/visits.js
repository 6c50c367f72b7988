import { open } from 'node:fs/promises'
import { createServer } from 'node:http'
import { setTimeout } from 'node:timers/promises'
import { createLifecycle, every, httpServer } from 'lameduck'

const life = createLifecycle()

// The file closes only after the last request and the last sync, as a database pool would.
const visits = await open('visits.log', 'a')
life.onClose('visits', () => visits.close())
life.add(every('sync', '10s', () => visits.sync()))

const server = createServer(async (request, response) => {
  await setTimeout(1000) // This stands for slow work.
  await visits.write(`${request.url}\n`)
  response.end('hello\n')
})
life.add(httpServer(server.listen(process.env.PORT ?? 3000)))

await life.start()
