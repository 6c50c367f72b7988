import { execFile } from 'node:child_process'
import { fileURLToPath } from 'node:url'
import { promisify } from 'node:util'
import { under } from '../support/table.js'

const WORKER = fileURLToPath(new URL('../workers/backlog.js', import.meta.url))
/** Less than one leaked object of 16 bytes for each message. */
const NO_GROWTH = under(1)

export async function run({ quick }) {
  const backlog = quick ? 5000 : 100_000
  const options = { env: { BACKLOG: String(backlog) }, timeout: 20_000, killSignal: 'SIGKILL' }
  const { stdout } = await promisify(execFile)(process.execPath, ['--expose-gc', WORKER], options)
  const heap = Object.entries(JSON.parse(stdout)).map(([count, bytes]) => ({ count, megabytes: bytes / 1e6 }))
  const row = {
    label: 'lameduck consumer',
    value: heap.at(-1).megabytes - heap[0].megabytes,
    target: NO_GROWTH,
    details: Object.fromEntries(heap.map(({ count, megabytes }) => [`at ${count / 1000}k`, megabytes.toFixed(2)])),
  }
  const method =
    `A backlog of ${backlog} messages of 1 kB, at a concurrency of 50, with leases and ordered groups. The queue is in ` +
    'memory and makes each message as it is fetched, since moto is too slow for so many. So this measures the ' +
    "engine, and no broker's client. Growth is the last reading less the first."
  return [{ title: 'Heap after GC in MB, by messages so far', unit: 'growth', digits: 2, rows: [row], notes: [method] }]
}
