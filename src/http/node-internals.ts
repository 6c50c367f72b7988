// Every use of Node's private fields is here. Each read tolerates their absence.
import type { ServerResponse } from 'node:http'
import type { Server, Socket } from 'node:net'

interface ConnectionsList {
  all?(): { socket?: (Socket & { _httpMessage?: ServerResponse | null }) | null }[]
}

/** No public API lists the connections that a server accepted before we got it, or the responses open on them. */
export function existingConnections(server: Server): { socket: Socket; response: ServerResponse | undefined }[] {
  const key = Object.getOwnPropertySymbols(server).find((symbol) => symbol.description === 'http.server.connections')
  const list: ConnectionsList | undefined = key && Reflect.get(server, key)
  return (list?.all?.() ?? []).flatMap(({ socket }) => {
    return socket ? [{ socket, response: socket._httpMessage ?? undefined }] : []
  })
}

/** `getHeader` does not see headers that were given to `writeHead`. */
export function sentContentType(response: ServerResponse): string | undefined {
  const head: unknown = Reflect.get(response, '_header')
  return typeof head === 'string' ? /^content-type: *(.*)$/im.exec(head)?.[1] : undefined
}
