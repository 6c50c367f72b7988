import { once } from 'node:events'
import { openSocket, requestHead } from './connection.js'
import { mapConcurrently } from './schedule.js'

const AT_ONCE = 32

/** The interim response tells the client that the handler has the request. A reset any sooner could discard it. */
const upload = (path) => requestHead('POST', path, 'Expect: 100-continue', 'Content-Length: 100')

const WAYS = [
  { request: requestHead('GET', '/never'), leave: hangUp },
  { request: upload('/never'), leave: resetAtFirstByte },
  { request: upload('/slow'), leave: resetAtFirstByte },
  { request: requestHead('GET', '/unfinished'), leave: resetAtFirstByte },
]

/** Sends `count` requests that reach their handler, each on a connection which the client then leaves. */
export async function abortRequests(port, count) {
  const ways = Array.from({ length: count }, (_, index) => WAYS[index % WAYS.length])
  await mapConcurrently(ways, AT_ONCE, async ({ request, leave }) => {
    const socket = await openSocket(port)
    socket.write(request)
    leave(socket)
    await once(socket, 'close')
  })
}

function hangUp(socket) {
  socket.resume().end()
}

function resetAtFirstByte(socket) {
  socket.once('data', () => socket.resetAndDestroy())
}
