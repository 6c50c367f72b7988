import { setTimeout as sleep } from 'node:timers/promises'
import { serve } from '@hono/node-server'
import { Hono } from 'hono'
import { createLifecycle, httpServer } from 'lameduck'

const life = createLifecycle()

const app = new Hono()
app.get('/', async (context) => context.text(await sleep(50, 'hello\n')))

life.add(httpServer(serve({ fetch: app.fetch, port: Number(process.env.PORT ?? 3000) })))
await life.start()
