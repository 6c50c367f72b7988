import { fileURLToPath } from 'node:url'
import { promisify } from 'node:util'
import { Server, ServerCredentials } from '@grpc/grpc-js'
import { loadSync } from '@grpc/proto-loader'
import { createLifecycle } from 'lameduck'
import { grpcServer } from 'lameduck/grpc'

const proto = loadSync(fileURLToPath(new URL('grpc.proto', import.meta.url)), { defaults: true })
const server = new Server()
server.addService(proto['demo.Greeter'], {
  greet: ({ request }, respond) => setTimeout(respond, 50, null, { text: `hello ${request.text}` }),
})

const life = createLifecycle()
life.add(grpcServer(server))
const bind = promisify(server.bindAsync.bind(server))
await bind(`0.0.0.0:${process.env.PORT ?? 50051}`, ServerCredentials.createInsecure())
await life.start()
