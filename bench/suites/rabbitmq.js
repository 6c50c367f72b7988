import { fork } from 'node:child_process'
import { randomUUID } from 'node:crypto'
import { once } from 'node:events'
import { createInterface } from 'node:readline'
import { setTimeout as sleep } from 'node:timers/promises'
import { connect } from 'amqplib'
import { startRabbitmq } from '../../test/support/servers/rabbitmq.js'
import { interleave } from '../support/schedule.js'
import { formatSpan, median, medianInterval } from '../support/statistics.js'
import { atLeast, exactly, under } from '../support/table.js'

export const packages = ['amqplib']

const SCRIPT = new URL('../consumers/rabbitmq.js', import.meta.url)
const KINDS = ['lameduck', 'plain amqplib']
const BODY = Buffer.alloc(200, 'x')
/** `work` is the handler's wait in milliseconds, and `turn` the messages in one timed stretch. */
const LOADS = [
  { concurrency: 1, work: 0, turn: 300 },
  { concurrency: 10, work: 0, turn: 2500 },
  { concurrency: 100, work: 0, turn: 4000 },
  { concurrency: 10, work: 5, turn: 250 },
]
const FULL = { timePerLoad: 8000, stops: 10, backlog: 100_000 }
const QUICK = { timePerLoad: 0, stops: 1, backlog: 5000 }
/** The part of each load's time in which the compiler settles, and nothing is counted. */
const WARM_UP_SHARE = 0.4

export async function run({ quick }) {
  const plan = quick ? QUICK : FULL
  const server = await startRabbitmq()
  const connection = await connect(server.url, { noDelay: true })
  const broker = { url: server.url, channel: await connection.createConfirmChannel() }
  try {
    return [await throughput(broker, plan), await stops(broker, plan), await memory(broker, plan)]
  } finally {
    await connection.close().finally(server.stop)
  }
}

async function throughput(broker, { timePerLoad }) {
  const rows = []
  for (const { turn, ...load } of LOADS) {
    const deadline = performance.now() + timePerLoad
    const consumers = await Promise.all(
      KINDS.map(async (kind) => startConsumer(broker, { kind, queue: await createQueue(broker), ...load })),
    )
    const takeTurn = async ({ queue, ask }) => {
      await ask({ prepare: turn })
      await fill(broker, queue, turn)
      return ask({})
    }
    do await interleave(consumers, 1, takeTurn)
    while (performance.now() < deadline - timePerLoad * (1 - WARM_UP_SHARE))
    const rounds = []
    do rounds.push((await interleave(consumers, 1, takeTurn)).flat())
    while (performance.now() < deadline)
    await Promise.all(consumers.map(({ end }) => end('SIGKILL')))

    const ratios = rounds.map(([ours, plain]) => ours / plain)
    const rates = KINDS.map((kind, at) => [`${kind}, a second`, Math.round(median(rounds.map((round) => round[at])))])
    rows.push({
      label: `concurrency ${load.concurrency}, ${load.work > 0 ? `${load.work} ms` : 'empty'} handler`,
      value: median(ratios),
      target: atLeast(0.95),
      details: {
        '95% interval': formatSpan(medianInterval(ratios), 2),
        ...Object.fromEntries(rates),
        rounds: rounds.length,
      },
    })
  }
  const method =
    'Median over rounds, in each of which both empty an equal backlog on a classic queue, in shuffled order.'
  return { title: 'Throughput, over a plain amqplib consumer', unit: 'ratio', digits: 3, rows, notes: [method] }
}

async function stops(broker, plan) {
  const rows = await Promise.all(KINDS.map((kind) => stopRepeatedly(broker, kind, plan.stops)))
  const method =
    `${plan.stops} SIGTERMs each, at concurrency 10. The plain consumer has no signal handler. A repeat is a message ` +
    'that the broker delivered to a handler again, whether or not its first run ended. A stranded one is neither ' +
    'handled nor back in the queue.'
  return { title: 'Cost of a stop', unit: 'repeats a stop', digits: 1, rows, notes: [method] }
}

async function stopRepeatedly(broker, kind, count) {
  const queue = await createQueue(broker)
  const sent = count * 200
  const runs = { began: [], done: [] }
  await fill(broker, queue, sent)
  for (let stop = 0; stop < count; stop++) {
    const { output, end } = await startConsumer(broker, { kind, queue, concurrency: 10, work: 20, print: true })
    createInterface({ input: output }).on('line', (line) => runs[line.split(' ')[0]]?.push(line.split(' ')[1]))
    await sleep(100)
    await end('SIGTERM')
  }
  while ((await broker.channel.checkQueue(queue)).consumerCount > 0) await sleep(10)
  const left = []
  const take = () => broker.channel.get(queue, { noAck: true })
  for (let message = await take(); message; message = await take()) left.push(message.properties.messageId)

  const deliveries = [...runs.began, ...left]
  return {
    label: kind,
    value: (deliveries.length - new Set(deliveries).size) / count,
    target: kind === 'lameduck' ? exactly(0) : undefined,
    details: { 'stranded a stop': ((sent - new Set([...runs.done, ...left]).size) / count).toFixed(1) },
  }
}

async function memory(broker, { backlog }) {
  const queue = await createQueue(broker)
  await fill(broker, queue, backlog)
  const heapAt = [0.1, 0.25, 0.5, 0.75, 1].map((share) => share * backlog)
  const { next, end } = await startConsumer(broker, { kind: 'lameduck', queue, concurrency: 100, heapAt })
  const heaps = await next()
  await end('SIGKILL')
  const details = Object.fromEntries(heaps.map((heap, at) => [`at ${heapAt[at] / 1000}k`, heap.toFixed(2)]))
  const rows = [{ label: 'lameduck', value: heaps.at(-1) - heaps[0], target: under(1), details }]
  return { title: `Heap after GC in MB, over a backlog of ${backlog} messages`, unit: 'growth', digits: 2, rows }
}

async function createQueue({ channel }) {
  return (await channel.assertQueue(randomUUID())).queue
}

async function fill({ channel }, queue, count) {
  for (let id = 0; id < count; id++) {
    if (!channel.sendToQueue(queue, BODY, { messageId: String(id) })) await once(channel, 'drain')
  }
  await channel.waitForConfirms()
}

async function startConsumer({ url }, settings) {
  const child = fork(SCRIPT, [JSON.stringify({ url, ...settings })], {
    execArgv: ['--expose-gc'],
    stdio: ['ignore', settings.print ? 'pipe' : 'ignore', 'ignore', 'ipc'],
  })
  const closed = once(child, 'close')
  const died = () => closed.then(([code]) => Promise.reject(new Error(`${settings.kind} exited early, with ${code}`)))
  const next = () => Promise.race([once(child, 'message').then(([answer]) => answer), died()])
  await next()
  return {
    queue: settings.queue,
    output: child.stdout,
    next,
    ask(request) {
      child.send(request)
      return next()
    },
    end(signal) {
      child.kill(signal)
      return closed
    },
  }
}
