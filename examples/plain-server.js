import { createServer } from 'node:http'

const server = createServer((_request, response) => {
  setTimeout(() => response.end('hello\n'), 50)
})

server.listen(process.env.PORT ?? 3000)
