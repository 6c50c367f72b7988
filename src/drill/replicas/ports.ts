import { once } from 'node:events'
import { type AddressInfo, createServer } from 'node:net'

export const LOOPBACK = '127.0.0.1'

export const originOf = (port: number) => `http://${LOOPBACK}:${port}`

/** Never given out twice: a router that still sends to a dead replica must not reach its successor. */
const given = new Set<number>()

export async function unusedPort(): Promise<number> {
  for (;;) {
    const server = createServer().listen(0, LOOPBACK)
    await once(server, 'listening')
    const { port } = server.address() as AddressInfo
    await once(server.close(), 'close')
    if (given.has(port)) continue
    given.add(port)
    return port
  }
}
