import { once } from 'node:events'
import { setTimeout as sleep } from 'node:timers/promises'
import { WebSocket } from 'ws'
import { contender } from '../support/contenders.js'
import { mapConcurrently } from '../support/schedule.js'
import { withServer } from '../support/server.js'
import { atMost, exactly } from '../support/table.js'

const PEERS = ['@godaddy/terminus', 'http-terminator']
export const packages = ['ws', ...PEERS]

const PATIENCE = 6000
const CONTENDERS = ['lameduck', ...PEERS].map((name) => ({ ...contender(name, 'websockets.js'), args: [name] }))
const OPENING_AT_ONCE = 100
const NO_CLOSE_FRAME = 1006

export async function run({ quick }) {
  const clients = quick ? 300 : 10_000
  const stops = await mapConcurrently(CONTENDERS, 1, (each) => {
    return withServer(each, { DRAIN_DELAY_MS: '200' }, (server) => stopWithClients(server, clients))
  })
  const rows = (target, describe) =>
    CONTENDERS.map(({ name }, index) => ({
      label: name,
      target: name === 'lameduck' ? target : undefined,
      ...describe(stops[index]),
    }))
  return [
    {
      title: `Clients that get a close frame, of ${clients} WebSockets`,
      unit: 'clients',
      rows: rows(exactly(clients), ({ codes }) => ({
        value: codes.filter((code) => code !== NO_CLOSE_FRAME).length,
        details: { 'close codes': [...new Set(codes)].join(', ') },
      })),
      notes: ['The peers have no WebSocket support, and are given no code for it. Their timeout is 500 ms.'],
    },
    {
      title: `End of the drain to exit, with ${clients} WebSockets`,
      unit: 'ms',
      rows: rows(atMost(3000), ({ exit }) => ({ value: exit })),
      notes: [`One stop each. Infinity means no exit within ${PATIENCE} ms, after which the server is killed.`],
    },
  ]
}

async function stopWithClients(server, clients) {
  const closings = []
  await mapConcurrently(Array.from({ length: clients }), OPENING_AT_ONCE, async () => {
    const socket = new WebSocket(`ws://127.0.0.1:${server.port}`, { perMessageDeflate: false })
    closings.push(new Promise((resolve) => socket.on('error', () => {}).on('close', resolve)))
    await once(socket, 'open')
  })
  const drainEnded = await server.drain()
  const exit = await Promise.race([server.exited, sleep(PATIENCE, undefined, { ref: false })])
  if (exit && exit.code !== 0) throw server.failure(`exited with ${exit.signal ?? exit.code}`)
  server.signal('SIGKILL')
  return { exit: exit ? exit.at - drainEnded : Number.POSITIVE_INFINITY, codes: await Promise.all(closings) }
}
