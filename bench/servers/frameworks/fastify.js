import fastify from 'fastify'
import { addIfAsked, HOST, order, PORT, ROUTE } from './shared.js'

const app = fastify().get(ROUTE, (request) => order(request.params.id))

await addIfAsked(app.server, async () => (await import('lameduck/fastify')).fastifyApp(app))
await app.listen({ port: PORT, host: HOST })
