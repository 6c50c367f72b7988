import { once } from 'node:events'
import { cron } from 'lameduck/cron'
import pg from 'pg'
import { describe, test } from 'vitest'
import { deferred } from '../../src/common/wait.js'
import { runSource } from '../support/service.js'
import { DATABASES } from './drivers.js'
import { enqueue, start, until, untilState } from './jobs-support.js'

const OPEN = `
  import { setTimeout as sleep } from 'node:timers/promises'
  import { createLifecycle } from 'lameduck'
  import { cron } from 'lameduck/cron'
  import { connect } from './test/store/connect.js'
  const life = createLifecycle({ gracePeriod: '1s' })
  const { store } = await connect()`

/** A schedule with one tick in the near future. */
function soon() {
  const at = new Date(Math.ceil((Date.now() + 500) / 1000) * 1000)
  return { at, expression: `${at.getSeconds()} ${at.getMinutes()} * * * *` }
}

describe.each(DATABASES)('on $name', (driver) => {
  test.concurrent('a job that causes uncaught errors ends dead, and one of another name outlives it', async (t) => {
    const database = await driver.newDatabase(t)
    const { store, query } = await database.open()
    const [culprit, healthy] = [await enqueue(store, 'import'), await enqueue(store, 'mail')]
    // On its first run the healthy job is cut. Later it ends only if the process is still sound after a while.
    const source = `${OPEN}
      const hang = () => new Promise(() => {})
      let bothBegan
      const mailBegan = new Promise((resolve) => { bothBegan = resolve })
      life.add(store.worker('import', async (job) => {
        if (job.attempt === 1) await mailBegan
        setTimeout(() => { throw new Error('bad file') }, 50)
        await hang()
      }, { attempts: 2 }))
      life.add(store.worker('mail', async (job) => {
        bothBegan()
        await (job.attempt === 1 ? hang() : sleep(300, undefined, { signal: life.stopping }))
      }, { attempts: 2 }))
      await life.start()`
    for (const attempts of [1, 2]) {
      t.expect((await runSource(t, source, { env: database.env }).exited).code).toBe(1)
      t.expect(await store.job(culprit)).toMatchObject({ state: 'waiting', attempts })
      await query('update lameduck_jobs set due_at = 0 where due_at is not null')
    }
    runSource(t, source, { env: database.env })
    t.expect(await untilState(t, store, culprit)).toMatchObject({ state: 'dead', attempts: 2 })
    t.expect(await untilState(t, store, healthy)).toMatchObject({ state: 'done' })
  })

  test.concurrent.for([
    ['a component that fails spends', (context) => context.fail(new Error('boom')), 1],
    ['a stop that was asked for gives back', (_, life) => life.shutdown(), 0],
  ])('%s the attempt of a job that it cuts', async ([, stop, attempts], t) => {
    const { store } = await driver.open(t)
    const id = await enqueue(store, 'import')
    const [began, attached] = [deferred(), deferred()]
    async function handle() {
      began.resolve()
      const { stopping } = await attached.promise
      if (!stopping.aborted) await once(stopping, 'abort')
      stopping.throwIfAborted()
    }
    const life = await start(t, store.worker('import', handle))
    life.add({ name: 'other', attach: attached.resolve })
    await began.promise
    stop(await attached.promise, life)
    await life.shutdown()
    t.expect(await store.job(id)).toMatchObject({ state: 'waiting', attempts })
  })

  test.concurrent('a tick that fell between two replicas is caught up once, but not on the first start', async (t) => {
    const { store, query } = await driver.open(t)
    const missed = new Date(Math.floor(Date.now() / 60_000 - 5) * 60_000)
    const runs = []
    const schedule = () =>
      cron('report', `${missed.getMinutes()} * * * *`, (tick) => runs.push(tick.scheduledAt), { store })
    await (await start(t, schedule())).shutdown()
    t.expect([runs, await query('select id from lameduck_jobs')]).toEqual([[], []])

    await query(`update lameduck_ticks set due_at = ${missed - 1}`)
    const replicas = await Promise.all([1, 2].map(() => start(t, schedule())))
    await until(t, () => runs.length > 0)
    await Promise.all(replicas.map((life) => life.shutdown()))
    t.expect([runs, await query('select id from lameduck_jobs')]).toEqual([[missed], []])
  })

  test.concurrent('a tick that throws runs again, and is forgotten once it has succeeded', async (t) => {
    const { store, query } = await driver.open(t)
    const { at, expression } = soon()
    const runs = []
    function run({ scheduledAt }) {
      if (runs.push(scheduledAt) === 1) throw new Error('boom')
    }
    const life = await start(t, cron('report', expression, run, { store }))
    await until(t, () => runs.length === 2)
    t.expect((await life.shutdown()).components.report).toMatchObject({ runs: 2, failed: 1 })
    t.expect([runs, await query('select name, state from lameduck_jobs')]).toEqual([[at, at], []])
    t.expect(await store.claimTick('report', at)).toBe(false)
  })

  test.concurrent('a tick that cannot be claimed at first runs once the database works again', async (t) => {
    const { store, query } = await driver.open(t)
    await query('alter table lameduck_ticks rename to away')
    const { at, expression } = soon()
    const [failed, ran] = [deferred(), deferred()]
    const logger = { info() {}, warn: failed.resolve, error: failed.resolve }
    await start(t, cron('report', expression, ran.resolve, { store }), { logger })
    await failed.promise
    await query('alter table away rename to lameduck_ticks')
    t.expect((await ran.promise).scheduledAt).toEqual(at)
  })

  test.concurrent('a tick whose process is killed runs on another replica when its lease ends', async (t) => {
    const database = await driver.newDatabase(t)
    const { store, query } = await database.open()
    const source = `${OPEN}
      life.add(cron('report', '* * * * * *', () => process.kill(process.pid, 'SIGKILL'), { store }))
      await life.start()`
    t.expect((await runSource(t, source, { env: database.env }).exited).signal).toBe('SIGKILL')
    const [claimed] = await query('select due_at from lameduck_ticks')
    await query('update lameduck_jobs set due_at = 0')
    const ran = deferred()
    await start(t, cron('report', '0 0 29 2 *', ran.resolve, { store }))
    t.expect(Number((await ran.promise).scheduledAt)).toBe(Number(claimed.due_at))
  })

  test.concurrent('a tick that gives up at the stop is handed back, with no attempt spent', async (t) => {
    const { store, query } = await driver.open(t)
    const began = deferred()
    async function run({ stopping }) {
      began.resolve()
      await once(stopping, 'abort')
      stopping.throwIfAborted()
    }
    const life = await start(t, cron('report', '* * * * * *', run, { store }))
    await began.promise
    t.expect(await life.shutdown()).toMatchObject({ exitCode: 0 })
    t.expect(await query('select attempts from lameduck_jobs')).toEqual([{ attempts: 0 }])
  })

  test.concurrent('a tick that has spent its attempts is a dead job, and runs when that is retried', async (t) => {
    const { store, query } = await driver.open(t)
    const id = await enqueue(store, 'cron:report', new Date(0))
    await query('update lameduck_jobs set attempts = 1000')
    const ran = deferred()
    await start(t, cron('report', '0 0 29 2 *', ran.resolve, { store }))
    t.expect(await untilState(t, store, id)).toMatchObject({ state: 'dead' })
    await store.retryJob(id)
    t.expect((await ran.promise).scheduledAt).toEqual(new Date(0))
  })

  test.concurrent('a tick that has moved to another replica is told to abort', async (t) => {
    const { store, query } = await driver.open(t)
    const began = deferred()
    function run({ aborting }) {
      began.resolve(aborting)
      return once(aborting, 'abort')
    }
    await start(t, cron('report', soon().expression, run, { store }))
    const aborting = await began.promise
    await Promise.all([once(aborting, 'abort'), query('update lameduck_jobs set token = token + 1')])
    t.expect(aborting.reason).toMatchObject({ code: 'LAMEDUCK_JOB_LOST' })
  })

  test.concurrent('a job on its last attempt after a crash waits for a running job that threw before', async (t) => {
    const { store, query } = await driver.open(t)
    const [threw, crashed] = [await enqueue(store, 'import'), await enqueue(store, 'mail')]
    await query(`update lameduck_jobs set attempts = 1, error = 'boom' where id = '${threw}'`)
    await query(`update lameduck_jobs set attempts = 2, token = 2, state = 'running' where id = '${crashed}'`)
    const [began, go] = [deferred(), deferred()]
    const life = await start(
      t,
      store.worker('import', () => Promise.all([began.resolve(), go.promise])),
    )
    await began.promise
    life.add(store.worker('mail', () => {}, { attempts: 3 }))
    const { state } = await untilState(t, store, crashed, ['waiting', 'done'])
    go.resolve()
    t.expect(state).toBe('waiting')
    t.expect(await untilState(t, store, crashed)).toMatchObject({ state: 'done' })
  })

  if (driver.database === 'postgres') {
    test.concurrent("a job's signal aborts by the worker's own clock while its renewals hang", async (t) => {
      const database = await driver.newDatabase(t)
      const { store } = await database.open()
      await enqueue(store, 'pay')
      const began = deferred()
      function handle({ signal }) {
        began.resolve(signal)
        return once(signal, 'abort')
      }
      await start(t, store.worker('pay', handle, { lease: 2000, attempts: 1 }))
      const signal = await began.promise
      const aborted = once(signal, 'abort')
      const blocker = new pg.Client(database.location)
      await blocker.connect()
      await blocker.query('begin; lock table lameduck_jobs')
      await aborted
      await blocker.end()
      t.expect(signal.reason).toMatchObject({ code: 'LAMEDUCK_JOB_LOST', message: t.expect.stringMatching('renewed') })
    })
  }
})
