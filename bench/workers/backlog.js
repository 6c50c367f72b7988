// Works through BACKLOG messages that are made as they are fetched, and prints the heap at each fifth of the way.
import { setImmediate as nextTurn } from 'node:timers/promises'
import { consumer, createLifecycle } from 'lameduck'

const backlog = Number(process.env.BACKLOG)
const READINGS = 5
const life = createLifecycle({ logger: { info() {}, warn: console.error, error: console.error } })
const heap = {}
let fetched = 0
let acknowledged = 0

const nextMessage = () => ({ id: fetched++, body: Array.from({ length: 128 }, Math.random) })

async function acknowledge(messages) {
  await nextTurn()
  for (const _ of messages) {
    if (++acknowledged % (backlog / READINGS) !== 0) continue
    globalThis.gc()
    heap[acknowledged] = process.memoryUsage().heapUsed
  }
  if (acknowledged < backlog) return
  console.log(JSON.stringify(heap))
  life.shutdown()
}

life.add(
  consumer({
    concurrency: 50,
    batchSize: 10,
    receive: async ({ max }) => Array.from({ length: Math.min(max, backlog - fetched) }, nextMessage),
    handle: () => nextTurn(),
    acknowledge,
    release: () => nextTurn(),
    lease: { duration: () => 30_000, renew: () => nextTurn() },
    groupOf: ({ id }) => String(Math.floor(id / 2)),
  }),
)
await life.start()
