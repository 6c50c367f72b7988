import { createServer } from 'node:http'
import { createLifecycle, httpServer } from 'lameduck'
import { webSockets } from 'lameduck/ws'
import { WebSocketServer } from 'ws'

const server = createServer((_request, response) => response.end('hello\n'))
const wss = new WebSocketServer({ server })
wss.on('connection', (socket) => {
  socket.on('error', console.error)
  socket.on('message', (data, binary) => socket.send(data, { binary }))
})

const life = createLifecycle()
life.add(httpServer(server.listen(process.env.PORT ?? 3000)))
life.add(webSockets(wss))
await life.start()
