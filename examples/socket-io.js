import { createServer } from 'node:http'
import { createLifecycle, httpServer } from 'lameduck'
import { webSockets } from 'lameduck/ws'
import { Server } from 'socket.io'

const server = createServer((_request, response) => response.end('hello\n'))
const io = new Server(server)
io.on('connection', (socket) => {
  socket.on('echo', (text) => socket.emit('echo', text))
})

const life = createLifecycle()
life.add(httpServer(server.listen(process.env.PORT ?? 3000)))
life.add(webSockets(io))
await life.start()
