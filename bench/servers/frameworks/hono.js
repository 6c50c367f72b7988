import { createAdaptorServer } from '@hono/node-server'
import { Hono } from 'hono'
import { addIfAsked, HOST, order, PORT, ROUTE } from './shared.js'

const app = new Hono().get(ROUTE, (context) => context.json(order(context.req.param('id'))))

const server = createAdaptorServer(app)
await addIfAsked(server)
server.listen(PORT, HOST)
