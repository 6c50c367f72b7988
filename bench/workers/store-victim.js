// A service with no shutdown handler. It opens the store, waits for the number of its first request on stdin, and
// then works until it is killed. Each line that it prints follows a commit. With no number it takes no requests.
import { randomUUID } from 'node:crypto'
import { once } from 'node:events'
import { writeSync } from 'node:fs'
import { setImmediate as nextTurn } from 'node:timers/promises'
import { createLifecycle } from 'lameduck'

const [database, location, steps] = process.argv.slice(2)
const report = (...words) => writeSync(1, `${words.join(' ')}\n`)

const OPEN = {
  async SQLite() {
    const [{ default: Database }, { sqliteStore }] = await Promise.all([import('libsql'), import('lameduck/sqlite')])
    return { store: await sqliteStore(new Database(location)), inOrder: (...writes) => writes.map((write) => write()) }
  },
  async PostgreSQL() {
    const [{ default: pg }, { postgresStore }] = await Promise.all([import('pg'), import('lameduck/postgres')])
    const store = await postgresStore(new pg.Pool({ connectionString: location, max: 2 }))
    return { store, inOrder: (...writes) => writes.reduce((last, write) => last.then(write), Promise.resolve()) }
  },
}

function record(tx, kind, request, detail = '') {
  const text = `INSERT INTO effects VALUES ('${kind}', ${request}, '${detail}')`
  return tx.exec ? tx.exec(text) : tx.query(text)
}

async function serve() {
  const { store, inOrder } = await OPEN[database]()

  function placeOrder(tx, request) {
    const receipt = randomUUID()
    const writing = inOrder(
      () => record(tx, 'order', request, receipt),
      () => store.publish(tx, { topic: 'placed', key: String(request % 4), payload: request }),
      () => store.enqueue(tx, 'ship', request),
    )
    return writing.then?.(() => receipt) ?? receipt
  }
  async function consume({ id, payload }) {
    const { replayed } = await store.once({ consumer: 'mailer', id }, (tx) => record(tx, 'event', payload))
    report('event', replayed)
  }
  async function ship(job) {
    if (job.cursor !== undefined) report('step', true)
    for (let step = job.cursor ?? 0; step < Number(steps); step++) {
      await job.checkpoint(step + 1, (tx) => record(tx, 'step', job.input, step))
      report('step', false)
    }
  }

  const life = createLifecycle({ signals: false, logger: { info() {}, warn: console.error, error: console.error } })
  life.add(store.relay(consume))
  // So many kills would spend the attempts of a job that is sound.
  life.add(store.worker('ship', ship, { concurrency: 3, attempts: 1_000_000 }))

  process.stdin.on('end', () => process.kill(process.pid, 'SIGKILL'))
  const [first] = await once(process.stdin, 'data')
  await life.start()
  if (Number.isNaN(Number(first))) return
  for (let request = Number(first); ; request++) {
    const key = { scope: 'shop', key: String(request), request }
    const { result, replayed } = await store.idempotent(key, (tx) => placeOrder(tx, request))
    report('order', replayed, request, result)
    await nextTurn()
  }
}

serve()
