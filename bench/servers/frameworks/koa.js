import { createServer } from 'node:http'
import Koa from 'koa'
import { addIfAsked, HOST, order, PORT } from './shared.js'

const app = new Koa().use((context) => {
  context.body = order(context.path.split('/').at(-1))
})

const server = createServer(app.callback())
await addIfAsked(server)
server.listen(PORT, HOST)
