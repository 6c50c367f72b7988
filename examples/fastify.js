import { setTimeout as sleep } from 'node:timers/promises'
import Fastify from 'fastify'
import { createLifecycle } from 'lameduck'
import { fastifyApp } from 'lameduck/fastify'

const life = createLifecycle()
const app = Fastify()
app.get('/', () => sleep(50, 'hello\n'))
app.addHook('onClose', async () => console.log('closing the database'))

life.add(fastifyApp(app))
await app.listen({ port: Number(process.env.PORT ?? 3000), host: '0.0.0.0' })
await life.start()
