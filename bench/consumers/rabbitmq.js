// One consumer process, plain or with lameduck. Its parent asks it to time a stretch of messages, or for its heap.
import { writeSync } from 'node:fs'
import { setTimeout as sleep } from 'node:timers/promises'
import { connect } from 'amqplib'
import { createLifecycle } from 'lameduck'
import { rabbitConsumer } from 'lameduck/rabbitmq'

const { kind, url, queue, concurrency, work, print, heapAt = [] } = JSON.parse(process.argv[2])
const heaps = []
let handled = 0
let turn

async function handle(message) {
  if (print) writeSync(1, `began ${message.properties.messageId}\n`)
  if (work > 0) await sleep(work)
  if (print) writeSync(1, `done ${message.properties.messageId}\n`)
  if (heapAt.includes(++handled)) {
    globalThis.gc()
    heaps.push(process.memoryUsage().heapUsed / 1e6)
    if (heaps.length === heapAt.length) process.send(heaps)
  }
  if (turn && handled === turn.from) turn.began = performance.now()
  if (turn && handled === turn.to) process.send(((turn.to - turn.from) / (performance.now() - turn.began)) * 1000)
}

/** A turn's first message waits here until the whole backlog is in, so that publishing is not timed. */
let gate
let openGate
process.on('message', ({ prepare }) => {
  if (!prepare) {
    openGate()
    gate = undefined
    return
  }
  turn = { from: handled + concurrency, to: handled + prepare }
  gate = new Promise((resolve) => {
    openGate = resolve
  })
  process.send('prepared')
})
process.on('disconnect', () => process.kill(process.pid, 'SIGKILL'))
const gated = (message) => (gate ? gate.then(() => handle(message)) : handle(message))

const connection = await connect(url, { noDelay: true })
if (kind === 'lameduck') {
  const life = createLifecycle()
  life.onClose('connection', () => connection.close())
  life.add(rabbitConsumer({ connection, queue, concurrency, handle: gated }))
  await life.start()
} else {
  const channel = await connection.createChannel()
  await channel.prefetch(concurrency)
  await channel.consume(queue, async (message) => {
    await gated(message)
    channel.ack(message)
  })
}
process.send('ready')
