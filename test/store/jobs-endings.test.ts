import { once } from 'node:events'
import { setTimeout as sleep } from 'node:timers/promises'
import { describe, test } from 'vitest'
import { deferred } from '../../src/common/wait.js'
import { DATABASES } from './drivers.js'
import { enqueue, start, until, untilState } from './jobs-support.js'

const code = (name) => ({ code: `LAMEDUCK_${name}` })

describe.each(DATABASES)('on $name', (driver) => {
  test.concurrent('a job that is cancelled while it waits never runs, and only an unfinished job can be', async (t) => {
    const { store } = await driver.open(t)
    const [cancelled, other] = [await enqueue(store, 'mail', 'a'), await enqueue(store, 'mail', 'b')]
    t.expect(await store.cancelJob(cancelled)).toBe(true)
    const ran = []
    await start(
      t,
      store.worker('mail', ({ input }) => ran.push(input)),
    )
    await untilState(t, store, other)
    t.expect([ran, (await store.job(cancelled)).state]).toEqual([['b'], 'cancelled'])
    for (const id of [cancelled, other, 'nothing']) t.expect(await store.cancelJob(id)).toBe(false)
  })

  test.concurrent.for([
    ['this process', { lease: '1h' }, 'signal'],
    ['another process', { lease: 1500 }, 'signal'],
    ['another process', { lease: '1h' }, 'checkpoint'],
  ])('a running job that %s cancels (%o) hears of it by its %s, and writes nothing', async ([who, options, how], t) => {
    const database = await driver.newDatabase(t)
    const { store, run, query } = await database.open()
    await query('create table entries (entry text)')
    const canceller = who === 'this process' ? store : (await database.open()).store
    const id = await enqueue(store, 'book')
    const refused = deferred()
    async function handle(job) {
      await Promise.all([how === 'signal' && once(job.signal, 'abort'), canceller.cancelJob(id)])
      await job
        .checkpoint(1, (tx) => run(tx, "insert into entries values ('a')"))
        .then(refused.resolve, refused.resolve)
    }
    const complaints = []
    const logger = { info() {}, warn: (_, line) => complaints.push(line), error: (_, line) => complaints.push(line) }
    const life = await start(t, store.worker('book', handle, options), { logger })
    t.expect(await refused.promise).toMatchObject(code('JOB_CANCELLED'))
    await life.shutdown()
    t.expect([(await store.job(id)).state, await query('select * from entries'), complaints]).toEqual([
      'cancelled',
      [],
      [],
    ])
  })

  test.concurrent('a hung handler is aborted, spends its attempt and gives up its slot', async (t) => {
    const { store } = await driver.open(t)
    const [hung, healthy] = [await enqueue(store, 'pay', 'hangs', { priority: 1 }), await enqueue(store, 'pay')]
    const runs = []
    const handle = (job) => job.input && runs.push(job) && new Promise(() => {})
    const life = await start(
      t,
      store.worker('pay', handle, { concurrency: 1, timeout: 100, attempts: 2, retryDelay: 1 }),
    )
    t.expect(await untilState(t, store, hung)).toMatchObject({
      state: 'dead',
      attempts: 2,
      error: t.expect.stringContaining('no progress for 100ms'),
    })
    t.expect(await untilState(t, store, healthy)).toMatchObject({ state: 'done' })
    t.expect(runs[0].signal.reason).toMatchObject(code('JOB_TIMED_OUT'))
    await t.expect(runs[1].checkpoint(1)).rejects.toMatchObject(code('JOB_TIMED_OUT'))
    t.expect(await life.shutdown()).toMatchObject({ exitCode: 0 })
  })

  test.concurrent.for([
    ['new cursors', (job, n) => job.checkpoint(n), 'done'],
    ['new steps', (job, n) => job.step(`${n}`, () => {}), 'done'],
    ['one cursor', (job) => job.checkpoint(0), 'dead'],
  ])('a job that outlasts the timeout, saving %s, ends %s', async ([, save, state], t) => {
    const { store } = await driver.open(t)
    const id = await enqueue(store, 'export')
    async function handle(job) {
      for (let n = 0, end = Date.now() + 2500; Date.now() < end; await sleep(50)) await save(job, n++)
    }
    await start(t, store.worker('export', handle, { timeout: '2s', attempts: 1 }))
    t.expect(await untilState(t, store, id)).toMatchObject({ state })
  })

  test.concurrent.for([
    ['says so', (error) => error.message === 'declined', 1],
    ['is async', async () => true, 3],
    ['throws', () => JSON.parse('{'), 3],
  ])('a job is dead at once only if isPermanent says so: it %s', async ([, isPermanent, attempts], t) => {
    const { store, query } = await driver.open(t)
    const id = await enqueue(store, 'pay')
    const declineCard = () => Promise.reject(new Error('declined'))
    const life = await start(t, store.worker('pay', declineCard, { isPermanent, attempts: 3, retryDelay: 1 }))
    t.expect(await untilState(t, store, id)).toMatchObject({ state: 'dead', attempts, error: 'declined' })
    await life.shutdown()
    t.expect(await query('select stack from lameduck_job_errors')).toEqual([
      { stack: t.expect.stringMatching('declineCard') },
    ])
  })

  test.concurrent('the default retries outlast an outage of four hours', async (t) => {
    const { store, query } = await driver.open(t)
    // Each job stands for one attempt of the same job, so that their pauses add up to its life.
    for (let attempts = 0; attempts < 20; attempts++) {
      const id = await enqueue(store, `pay${attempts}`)
      await query(`update lameduck_jobs set attempts = ${attempts} where id = '${id}'`)
    }
    const began = Date.now()
    const life = await start(
      t,
      store.worker('pay0', () => JSON.parse('{')),
    )
    for (let n = 1; n < 20; n++) life.add(store.worker(`pay${n}`, () => JSON.parse('{')))
    const failed = "select due_at from lameduck_jobs where error is not null and state <> 'running'"
    const rows = await until(t, async () => {
      const found = await query(failed)
      return found.length === 20 && found
    })
    const pauses = rows.flatMap(({ due_at: dueAt }) => (dueAt === null ? [] : Number(dueAt) - began))
    t.expect(pauses).toHaveLength(19)
    t.expect(pauses.reduce((sum, ms) => sum + ms)).toBeGreaterThan(4 * 3_600_000)
  })

  test.concurrent('everyone who waits for a job gets its end, on any replica', async (t) => {
    const database = await driver.newDatabase(t)
    const [{ store }, replica] = [await database.open(), await database.open()]
    const ids = [await enqueue(store, 'pay', 7), await enqueue(store, 'pay'), await enqueue(store, 'idle')]
    const waits = [store, replica.store].map((each) => Promise.all(ids.map((id) => each.waitForJob(id))))
    await start(
      t,
      store.worker('pay', ({ input }) => input.toFixed(), { attempts: 2, retryDelay: 100 }),
    )
    await store.cancelJob(ids[2])
    const ends = [{ state: 'done', result: '7' }, { state: 'dead', attempts: 2 }, { state: 'cancelled' }]
    t.expect(await Promise.all(waits)).toMatchObject([ends, ends])
    t.expect(await store.waitForJob(ids[0])).toMatchObject(ends[0])
  })

  test.concurrent('a wait ends at its timeout or its signal, or when the job is gone, and leaves the job alone', async (t) => {
    const { store, query } = await driver.open(t)
    const id = await enqueue(store, 'pay')
    const controller = new AbortController()
    const [aborted, patient] = [store.waitForJob(id, { signal: controller.signal }), store.waitForJob(id)]
    const outcomes = Promise.allSettled([aborted, patient])
    await t.expect(store.waitForJob(id, { timeout: '50ms' })).rejects.toMatchObject(code('WAIT_TIMED_OUT'))
    controller.abort('left')
    t.expect(await store.job(id)).toMatchObject({ state: 'waiting' })
    await query('delete from lameduck_jobs')
    t.expect(await outcomes).toMatchObject([{ reason: 'left' }, { reason: code('NO_SUCH_JOB') }])
    await t.expect(store.waitForJob(id, { timeOut: 1 })).rejects.toThrow('no option "timeOut"')
  })
})

describe.each(DATABASES.filter(({ database }) => database === 'postgres'))('under SERIALIZABLE on $name', (driver) => {
  async function open(t, options) {
    const database = await driver.newDatabase(t)
    const name = new URL(database.location).pathname.slice(1)
    await (await database.open()).query(`alter database ${name} set default_transaction_isolation = serializable`)
    return database.open(options)
  }

  test.concurrent('a checkpoint that is open at the timeout rolls back', async (t) => {
    const { store } = await open(t)
    const id = await enqueue(store, 'book')
    const handle = (job) => job.checkpoint(1, () => job.signal.aborted || once(job.signal, 'abort'))
    await start(t, store.worker('book', handle, { timeout: 300, attempts: 1 }))
    t.expect(await untilState(t, store, id)).toMatchObject({ state: 'dead', progress: undefined })
  })

  test.concurrent('a cancellation waits for a checkpoint that outlasts lockTimeout', async (t) => {
    const { store } = await open(t, { lockTimeout: 50 })
    const id = await enqueue(store, 'book')
    const began = deferred()
    async function handle(job) {
      await job.checkpoint(1, () => Promise.all([began.resolve(), sleep(400)]))
      await (job.signal.aborted || once(job.signal, 'abort'))
    }
    await start(t, store.worker('book', handle))
    await began.promise
    t.expect(await store.cancelJob(id)).toBe(true)
  })
})
