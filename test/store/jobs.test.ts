import { once } from 'node:events'
import { setTimeout as sleep } from 'node:timers/promises'
import { describe, test } from 'vitest'
import { deferred } from '../../src/common/wait.js'
import { DATABASES, DRIVERS } from './drivers.js'
import { enqueue, start, until, untilState } from './jobs-support.js'

function boom() {
  throw new Error('boom')
}

describe.each(DRIVERS)('jobs on $name', (driver) => {
  test.concurrent('the status goes from waiting, through its progress, to the result', async (t) => {
    const { store } = await driver.open(t)
    const id = await enqueue(store, 'export', { month: 5 })
    t.expect(await store.job(id)).toEqual({ id, name: 'export', state: 'waiting', input: { month: 5 }, attempts: 0 })
    const [saved, go] = [deferred(), deferred()]
    async function handle(job) {
      await job.checkpoint({ page: 2 })
      saved.resolve(job.cursor)
      await go.promise
      return { month: job.input.month }
    }
    await start(t, store.worker('export', handle))
    t.expect(await saved.promise).toEqual({ page: 2 })
    t.expect(await store.job(id)).toMatchObject({ state: 'running', progress: { page: 2 }, result: undefined })
    go.resolve()
    t.expect(await untilState(t, store, id)).toMatchObject({ state: 'done', result: { month: 5 }, error: undefined })
    for (const unknown of [crypto.randomUUID(), "' or 1=1 --", '\0', [id]]) {
      t.expect(await store.job(unknown)).toBeUndefined()
    }
  })

  test.concurrent('awkward text survives as a name, an input, a cursor and a result', async (t) => {
    const { store } = await driver.open(t)
    const name = `it's "?" $1 \\ 🦆`
    const texts = [
      '',
      "'); drop table x; --",
      '? $1 :a',
      '\0',
      '\\u0000',
      '\ud800',
      '🦆\u2028\r\n',
      '{"a":"\\"}',
      '007',
    ]
    const inputs = [...texts, { [texts.join()]: texts }, null, 0, false, 1e21, undefined]
    const ids = []
    for (const input of inputs) ids.push(await enqueue(store, name, input))
    const echo = (job) => job.checkpoint(job.input).then(() => job.input)
    await start(t, store.worker(name, echo))
    for (const [index, input] of inputs.entries()) {
      const job = await untilState(t, store, ids[index])
      t.expect(job).toMatchObject({ name, state: 'done' })
      t.expect([job.input, job.progress, job.result]).toEqual([input, input, input])
    }
  })

  test.concurrent('a dead job is listed, and can be retried from its checkpoint or discarded', async (t) => {
    const { store } = await driver.open(t)
    let mended = false
    async function handle(job) {
      if (job.cursor === undefined) await job.checkpoint(7)
      if (!mended) throw new Error('no\0disk')
      return [job.cursor, job.attempt]
    }
    const first = await enqueue(store, 'export')
    await start(t, store.worker('export', handle, { attempts: 2, retryDelay: 1 }))
    t.expect(await untilState(t, store, first)).toMatchObject({ state: 'dead', attempts: 2, error: 'no\uFFFDdisk' })
    const second = await enqueue(store, 'export')
    await untilState(t, store, second)
    t.expect((await store.deadJobs()).map(({ id }) => id)).toEqual([first, second])
    t.expect(await store.deadJobs(1)).toEqual([await store.job(first)])

    mended = true
    t.expect([await store.retryJob(first), await store.discardJob(second)]).toEqual([true, true])
    t.expect(await untilState(t, store, first)).toMatchObject({ state: 'done', result: [7, 1], error: undefined })
    t.expect([await store.retryJob(first), await store.discardJob(first)]).toEqual([false, false])
    t.expect([await store.deadJobs(), await store.job(second)]).toEqual([[], undefined])
  })
})

describe.each(DATABASES)('a worker on $name', (driver) => {
  test.concurrent('a job whose transaction rolls back, or whose input is refused, does not exist', async (t) => {
    const { store, query } = await driver.open(t)
    function rollBack(tx) {
      const id = store.enqueue(tx, 'export')
      return id instanceof Promise ? id.then(boom) : boom()
    }
    await t.expect(store.transaction(rollBack)).rejects.toThrow('boom')
    await t.expect(enqueue(store, 'export', { size: 1n })).rejects.toMatchObject({ code: 'LAMEDUCK_NOT_JSON' })
    await t.expect(enqueue(store, 'export', 'x'.repeat(2 ** 20))).rejects.toThrow('limit is 1 MiB')
    t.expect(await query('select id from lameduck_jobs')).toEqual([])
  })

  test.concurrent('the pause doubles with each failure, and a checkpoint resets it and the count', async (t) => {
    const { store, query } = await driver.open(t)
    const id = await enqueue(store, 'export')
    const attempts = []
    async function handle(job) {
      if (attempts.push(job.attempt) === 3) await job.checkpoint(1)
      boom()
    }
    await start(t, store.worker('export', handle, { attempts: 3, retryDelay: '1m' }))
    for (const longest of [60_000, 120_000, 60_000, 120_000]) {
      const waiting = "select due_at from lameduck_jobs where state = 'waiting' and due_at > 0 and attempts > 0"
      const since = Date.now()
      const { due_at } = await until(t, async () => (await query(waiting))[0])
      t.expect(due_at - since).toBeGreaterThan(longest / 2 - 1000)
      t.expect(due_at - Date.now()).toBeLessThanOrEqual(longest + 1)
      await query('update lameduck_jobs set due_at = 0')
    }
    t.expect(await untilState(t, store, id)).toMatchObject({ state: 'dead', error: 'boom' })
    t.expect(attempts).toEqual([1, 2, 3, 2, 3])
  })

  test.concurrent('a failed checkpoint rolls back and fails the run, even if the handler swallows it', async (t) => {
    const { store, run, query } = await driver.open(t)
    await query('create table steps (step integer)')
    const id = await enqueue(store, 'export')
    async function handle(job) {
      for (const step of [1, 2, 3]) {
        function save(tx) {
          const written = run(tx, `insert into steps values (${step})`)
          if (step !== 2) return written
          return written instanceof Promise ? written.then(boom) : boom()
        }
        await job.checkpoint(step, save).catch(() => {})
      }
    }
    await start(t, store.worker('export', handle, { attempts: 1 }))
    t.expect(await untilState(t, store, id)).toMatchObject({ state: 'dead', progress: 1, error: 'boom' })
    t.expect(await query('select step from steps')).toEqual([{ step: 1 }])
  })

  test.concurrent('a result that JSON cannot hold is dropped, and the job does not run again', async (t) => {
    const { store } = await driver.open(t)
    const id = await enqueue(store, 'export')
    await start(
      t,
      store.worker('export', () => new Map(), { attempts: 1 }),
    )
    t.expect(await untilState(t, store, id)).toMatchObject({ state: 'done', attempts: 1, result: undefined })
  })

  test.concurrent('a job that runs for several leases keeps its owner', async (t) => {
    const { store } = await driver.open(t)
    const id = await enqueue(store, 'export')
    const handle = (job) => sleep(3500, job.token)
    await start(t, store.worker('export', handle, { lease: 1500, attempts: 1 }))
    t.expect(await untilState(t, store, id)).toMatchObject({ state: 'done', result: 1 })
  })

  test.concurrent('a first lease is 10 s, and later ones add a random backoff of up to 5 minutes', async (t) => {
    const { store, query } = await driver.open(t)
    const [first] = await Promise.all(Array.from({ length: 10 }, () => enqueue(store, 'export')))
    await query(`update lameduck_jobs set attempts = 70 where id <> '${first}'`)
    const go = deferred()
    const worker = store.worker('export', () => go.promise, { attempts: 100 })
    await start(t, worker)
    await untilState(t, store, first, ['running'])
    const rows = await query('select due_at from lameduck_jobs order by attempts')
    const [fresh, ...later] = rows.map(({ due_at }) => due_at - Date.now())
    go.resolve()
    t.expect(fresh).toBeLessThanOrEqual(10_001)
    t.expect(Math.max(...later)).toBeGreaterThan(20_000)
    t.expect(Math.max(...later)).toBeLessThanOrEqual(310_001)
  })

  test.concurrent('the signal aborts when a renewal finds that the job has moved on', async (t) => {
    const { store, query } = await driver.open(t)
    const id = await enqueue(store, 'export')
    const lost = deferred()
    const handle = ({ signal }) => once(signal, 'abort').then(() => lost.resolve(signal.reason))
    await start(t, store.worker('export', handle, { lease: 500, concurrency: 1 }))
    await untilState(t, store, id, ['running'])
    await query('update lameduck_jobs set token = token + 1, due_at = due_at + 3600000')
    t.expect(await lost.promise).toMatchObject({ code: 'LAMEDUCK_JOB_LOST' })
  })

  test.concurrent('it runs only its own name, and no more than its concurrency', async (t) => {
    const { store } = await driver.open(t)
    const [other, ...ids] = await Promise.all(['mail', ...Array(9).fill('export')].map((name) => enqueue(store, name)))
    let running = 0
    let most = 0
    async function handle() {
      most = Math.max(most, ++running)
      await sleep(20)
      running--
    }
    await start(t, store.worker('export', handle, { concurrency: 3 }))
    for (const id of ids) await untilState(t, store, id)
    t.expect([most, (await store.job(other)).state]).toEqual([3, 'waiting'])
  })

  test.concurrent('a job that outlasts the budget is aborted and handed back, with no attempt spent', async (t) => {
    const { store } = await driver.open(t)
    const id = await enqueue(store, 'export')
    const started = deferred()
    function handle(job) {
      started.resolve(job.signal)
      return once(job.signal, 'abort')
    }
    const life = await start(t, store.worker('export', handle), { gracePeriod: '2s' })
    const signal = await started.promise
    t.expect(await life.shutdown()).toMatchObject({ exitCode: 0, aborted: [{ component: 'export' }], lost: [] })
    t.expect(signal.aborted).toBe(true)
    t.expect(await untilState(t, store, id, ['waiting', 'done'])).toMatchObject({ state: 'waiting', attempts: 0 })
  })
})

test.for([
  [{ lease: 100 }, 'lease is 100ms'],
  [{ attempts: 0 }, 'attempts is 0'],
  [{ concurrency: 1.5 }, 'concurrency is 1.5'],
  [{ retries: 3 }, 'retries'],
])('a worker refuses the options %j', async ([options, message], t) => {
  const { store } = await DATABASES[0].open(t)
  t.expect(() => store.worker('export', () => {}, options)).toThrow(message)
})
