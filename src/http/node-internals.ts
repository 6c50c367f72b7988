// Every use of Node's private fields is here. self-test.ts tries each one before a server is added.
import type { IncomingMessage, ServerResponse } from 'node:http'
import { type Server, Socket } from 'node:net'

interface Parser {
  socket?: Socket | null
  incoming?: IncomingMessage | null
}

type ConnectionList = Partial<Record<'all' | 'active' | 'expired', (...args: number[]) => Parser[]>>

function connectionList(server: Server): ConnectionList {
  const key = Object.getOwnPropertySymbols(server).find((symbol) => symbol.description === 'http.server.connections')
  return (key && Reflect.get(server, key)) ?? {}
}

function listedSockets(server: Server, which: keyof ConnectionList, ...args: number[]): Socket[] {
  return (connectionList(server)[which]?.(...args) ?? []).flatMap(({ socket }) => socket ?? [])
}

/** Returns the connections that a server has already accepted. No public API lists them. */
export function existingSockets(server: Server): Socket[] {
  return listedSockets(server, 'all')
}

/** Returns the sockets that are in the middle of a request's headers. No event marks a request's first byte. */
export function socketsReceivingHeaders(server: Server): Socket[] {
  return listedSockets(server, 'active').filter((socket) => socket.bytesRead > 0 && !isReceivingBody(socket))
}

/**
 * Returns the sockets that began a request's headers over `ms` ago and have not finished them. Node then leaves these
 * sockets out of `socketsReceivingHeaders` until their next request.
 */
export function takeStalledSockets(server: Server, ms: number): Socket[] {
  return listedSockets(server, 'expired', Math.ceil(ms), 0).filter((socket) => socket.bytesRead > 0)
}

export function listsStalledSockets(server: Server): boolean {
  return connectionList(server).expired !== undefined
}

export function isReceivingBody(socket: Socket): boolean {
  const parser: Parser | null | undefined = Reflect.get(socket, 'parser')
  return parser?.incoming?.complete === false
}

/**
 * Returns the response that a socket is sending. Reading Node's record saves making one for each request, and also
 * finds requests that began before the server was added.
 */
export function currentResponse(socket: Socket): ServerResponse | undefined {
  return Reflect.get(socket, '_httpMessage') ?? undefined
}

/** Returns the content type that was sent. `getHeader` does not see headers that were given to `writeHead`. */
export function sentContentType(response: ServerResponse): string | undefined {
  const head: unknown = Reflect.get(response, '_header')
  return typeof head === 'string' ? /^content-type: *(.*)$/im.exec(head)?.[1] : undefined
}

/** Makes Node say `Connection: close`, and close the connection after this response. */
export function refuseKeepAlive(response: ServerResponse): void {
  response.shouldKeepAlive = false
}

/** Returns a socket that is connected to nothing and discards every write. */
export function discardingSocket(): Socket {
  const socket = new Socket()
  socket._write = (_chunk, _encoding, done) => done()
  socket._writev = (_chunks, done) => done()
  socket._read = () => {}
  return socket
}
