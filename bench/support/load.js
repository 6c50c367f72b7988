import { Connection, requestHead } from './connection.js'
import { mapConcurrently } from './schedule.js'

const USUAL_REQUEST = requestHead('GET', '/api/orders/42?expand=items')

/** Stays below the listen backlog, since an overflow costs a retransmission. */
const OPENING_AT_ONCE = 100

/** Every connection has carried one request, so the server has accepted it and holds it as idle. */
export function openConnections(port, count) {
  return mapConcurrently(Array.from({ length: count }), OPENING_AT_ONCE, async () => {
    const connection = await Connection.open(port)
    await connection.send(USUAL_REQUEST)
    return connection
  })
}

export function closeConnections(connections) {
  for (const connection of connections) connection.close()
}

/** Closed-loop load: exactly `count` requests, each connection sending its next once it has an answer. */
export async function sendRequests(connections, count) {
  let unsent = count
  async function keepBusy(connection) {
    while (unsent-- > 0) await connection.send(USUAL_REQUEST)
  }
  await Promise.all(connections.map(keepBusy))
}
