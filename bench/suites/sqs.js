import { spawn } from 'node:child_process'
import { once } from 'node:events'
import { createInterface } from 'node:readline'
import { setTimeout as sleep } from 'node:timers/promises'
import { fileURLToPath } from 'node:url'
import { startSqs } from '../../test/support/servers/sqs.js'
import { interleave } from '../support/schedule.js'
import { formatSpan, median, range, sum } from '../support/statistics.js'
import { atLeast } from '../support/table.js'

export const packages = ['sqs-consumer', '@aws-sdk/client-sqs']

const WORKER = fileURLToPath(new URL('../workers/sqs.js', import.meta.url))
const CONTENDERS = [
  { label: 'lameduck', mode: 'lameduck' },
  { label: 'sqs-consumer, handleMessageBatch', mode: 'batch' },
  { label: 'sqs-consumer, handleMessage', mode: 'single' },
]
const WORKLOADS = [
  { title: 'handlers that return at once', durationOf: () => 0 },
  { title: 'handlers of 10 to 100 ms', durationOf: (index) => 10 + ((index * 37) % 91) },
]
/** For each workload. Another round starts only if it fits. */
const DURATION = 45_000
/** The clock starts at this many deletes, so that starting up does not pass for throughput. */
const WARM_UP = 20
/** A message that is still hidden this long after the exit is stranded. Its visibility timeout is far longer. */
const MAX_RETURN_MS = 10_000

export async function run({ quick }) {
  const sqs = await startSqs()
  try {
    const tables = []
    for (const workload of WORKLOADS) tables.push(await compare(sqs, workload, quick))
    return tables
  } finally {
    await sqs.stop()
  }
}

async function compare(sqs, { title, durationOf }, quick) {
  const timed = quick ? 20 : 100
  // What is left over keeps the consumer under load at its stop.
  const bodies = Array.from({ length: WARM_UP + timed + 40 }, (_, index) => String(durationOf(index)))
  const rounds = []
  const began = performance.now()
  do {
    rounds.push((await interleave(CONTENDERS, 1, ({ mode }) => measure(sqs, mode, bodies, timed))).flat())
  } while (!quick && ((performance.now() - began) / rounds.length) * (rounds.length + 1) < DURATION)

  const valuesOf = (index, field) => rounds.map((round) => round[index][field])
  const rates = CONTENDERS.map((_, index) => median(valuesOf(index, 'rate')))
  const rows = CONTENDERS.map(({ label, mode }, index) => ({
    label,
    value: rates[index] / Math.max(...rates.slice(1)),
    target: mode === 'lameduck' ? atLeast(1) : undefined,
    details: {
      'messages a second': rates[index].toFixed(0),
      range: formatSpan(range(valuesOf(index, 'rate'))),
      'requests a message': median(valuesOf(index, 'requests')).toFixed(2),
      'repeats a stop': (sum(valuesOf(index, 'repeats')) / rounds.length).toFixed(1),
      'stranded a stop': (sum(valuesOf(index, 'stranded')) / rounds.length).toFixed(1),
      'slowest return, s': (Math.max(...valuesOf(index, 'returnMs')) / 1000).toFixed(1),
    },
  }))
  const method =
    `Median of ${rounds.length} fresh processes at a concurrency of 10, timed over ${timed} confirmed deletes ` +
    `after the first ${WARM_UP}, as a ratio to the faster sqs-consumer. Each then gets SIGTERM under load. ` +
    'A repeat was handled but not deleted. The return lasts from the exit until every unhandled message is visible, ' +
    `and one that takes over ${MAX_RETURN_MS / 1000} s is stranded. sqs-consumer is set to wait for its poll and its ` +
    'handlers at the stop, which by default it does not. The server is moto, whose own CPU time limits every rate.'
  return { title: `SQS throughput, ${title}`, unit: 'ratio', digits: 2, rows, notes: [method] }
}

async function measure(sqs, mode, bodies, timed) {
  const queue = await sqs.createQueue({ VisibilityTimeout: '600' })
  await queue.send(bodies)
  const worker = spawn(process.execPath, [WORKER, mode], { env: queue.env, timeout: 20_000, killSignal: 'SIGKILL' })
  const kill = () => worker.kill('SIGKILL')
  process.once('exit', kill)
  const seen = { handled: 0, deleted: 0, request: 0 }
  let began
  let rate
  let errors = ''
  worker.stderr.on('data', (chunk) => {
    errors += chunk
  })
  createInterface({ input: worker.stdout }).on('line', (word) => {
    seen[word]++
    if (word !== 'deleted') return
    if (seen.deleted === WARM_UP) began = performance.now()
    if (seen.deleted !== WARM_UP + timed) return
    rate = (timed * 1000) / (performance.now() - began)
    worker.kill('SIGTERM')
  })
  const [code] = await once(worker, 'close')
  process.off('exit', kill)
  if (code !== 0 || !rate) throw new Error(`The ${mode} worker did not finish:\n${errors}`)

  const exitedAt = performance.now()
  let { visible, hidden } = await queue.counts()
  const repeats = seen.handled - (bodies.length - visible - hidden)
  let returnMs = 0
  while (hidden > repeats && returnMs < MAX_RETURN_MS) {
    await sleep(100)
    hidden = (await queue.counts()).hidden
    returnMs = performance.now() - exitedAt
  }
  return { rate, requests: seen.request / seen.handled, repeats, returnMs, stranded: Math.max(hidden - repeats, 0) }
}
