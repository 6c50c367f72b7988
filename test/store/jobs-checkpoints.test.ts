import { describe, test } from 'vitest'
import { deferred } from '../../src/common/wait.js'
import { DATABASES, DRIVERS } from './drivers.js'
import { enqueue, start, until, untilState } from './jobs-support.js'

const AMBIGUOUS = /may be a repeat or new work/

/** One job, whose `save(job, cursor, entry)` writes an entry in a checkpoint. */
async function ledger(t, driver) {
  const { store, run, query } = await driver.open(t)
  await query('create table entries (entry text)')
  const id = await enqueue(store, 'book')
  return {
    store,
    query,
    id,
    save: (job, cursor, entry = cursor) =>
      job.checkpoint(cursor, (tx) => run(tx, `insert into entries values ('${entry}')`)),
    entries: async () => (await query('select entry from entries order by entry')).map(({ entry }) => entry),
    async settle(handle, options) {
      await start(t, store.worker('book', handle, { retryDelay: 1, ...options }))
      return untilState(t, store, id)
    },
  }
}

function failFirstRun(job) {
  if (job.token === 1) throw new Error('boom')
}

describe.each(DATABASES)('checkpoints on $name', (driver) => {
  test.concurrent('a handler that starts over after a deploy skips the names that are committed', async (t) => {
    const { store, id, save, entries } = await ledger(t, driver)
    const [began, go] = [deferred(), deferred()]
    async function handle(job) {
      JSON.stringify({ job })
      await save(job, 'a')
      began.resolve()
      await go.promise
      for (const cursor of ['b', 'c']) await save(job, cursor)
    }
    const old = await start(t, store.worker('book', handle))
    await began.promise
    const stopped = old.shutdown()
    go.resolve()
    await stopped
    t.expect(await entries()).toEqual(['a', 'b'])
    await start(t, store.worker('book', handle))
    t.expect(await untilState(t, store, id)).toMatchObject({ state: 'done', progress: 'c' })
    t.expect(await entries()).toEqual(['a', 'b', 'c'])
  })

  test.concurrent.for([
    ['numbers', (count) => count],
    ['objects that differ in each run', (count, job) => ({ count, run: job.token })],
    ['dates', (_, job) => new Date(job.token)],
  ])('a handler that counts a shrinking list with %s and ignores its cursor drops no item', async ([, cursorOf], t) => {
    const { save, entries, settle } = await ledger(t, driver)
    async function handle(job) {
      const written = await entries()
      const left = [...'abc'].filter((entry) => !written.includes(entry))
      for (const [index, entry] of left.entries()) {
        await save(job, cursorOf(index + 1, job), entry)
        failFirstRun(job)
      }
    }
    t.expect(await settle(handle)).toMatchObject({ state: 'dead', error: t.expect.stringMatching(AMBIGUOUS) })
    t.expect(await entries()).toEqual(['a'])
  })

  test.concurrent.for([
    ['positions', [1, 2, 3, 4]],
    ['one name', ['batch', 'batch', 'batch', 'batch']],
  ])('a deploy lets a handler finish that ignores its cursor and saves %s', async ([, cursors], t) => {
    const { store, id, save, entries } = await ledger(t, driver)
    const [began, go] = [deferred(), deferred()]
    async function handle(job) {
      began.resolve()
      await go.promise
      for (const [index, cursor] of cursors.entries()) await save(job, cursor, index)
    }
    const old = await start(t, store.worker('book', handle))
    await began.promise
    const stopped = old.shutdown()
    go.resolve()
    await stopped
    t.expect(await store.job(id)).toMatchObject({ state: 'done' })
    t.expect(await entries()).toEqual(['0', '1', '2', '3'])
  })

  test.concurrent('a result that JSON cannot hold leaves the job done, with the reason', async (t) => {
    const { settle } = await ledger(t, driver)
    t.expect(await settle(() => new Map())).toMatchObject({
      state: 'done',
      attempts: 1,
      result: undefined,
      error: t.expect.stringContaining('JSON cannot hold the result'),
    })
  })

  test.concurrent('a deploy between two writes under one cursor drops neither', async (t) => {
    const { store, id, save, entries } = await ledger(t, driver)
    const [began, go] = [deferred(), deferred()]
    async function handle(job) {
      began.resolve()
      await go.promise
      const written = await entries()
      for (const entry of 'ab') if (!written.includes(entry)) await save(job, 'paying', entry)
    }
    const old = await start(t, store.worker('book', handle))
    await began.promise
    const stopped = old.shutdown()
    go.resolve()
    await stopped
    await start(t, store.worker('book', handle))
    t.expect(await untilState(t, store, id)).toMatchObject({ state: 'done' })
    t.expect(await entries()).toEqual(['a', 'b'])
  })

  test.concurrent("the order of a cursor's keys does not make it new", async (t) => {
    const { save, entries, settle } = await ledger(t, driver)
    async function handle(job) {
      await save(job, job.token === 1 ? { a: 1, b: 2 } : { b: 2, a: 1 }, 'a')
      failFirstRun(job)
    }
    t.expect(await settle(handle)).toMatchObject({ state: 'dead', error: t.expect.stringMatching(AMBIGUOUS) })
    t.expect(await entries()).toEqual(['a'])
  })

  test.concurrent('one run may write under the same cursor again, in a later run too', async (t) => {
    const { save, entries, settle } = await ledger(t, driver)
    async function handle(job) {
      await job.checkpoint('batch')
      failFirstRun(job)
      for (const entry of 'abc') await save(job, 'batch', entry)
    }
    t.expect(await settle(handle)).toMatchObject({ state: 'done' })
    t.expect(await entries()).toEqual(['a', 'b', 'c'])
  })

  test.concurrent.for([
    ['was used twice before', ['a', 'b'], ['c'], false],
    ['is used twice now', ['a'], ['b', 'c'], false],
    ['comes again after job.cursor was read', ['a'], ['b'], true],
  ])('a cursor that %s kills the job, and writes nothing', async ([, first, second, readsCursor], t) => {
    const { save, entries, settle } = await ledger(t, driver)
    async function handle(job) {
      const cursor = readsCursor ? ({ ...job }.cursor ?? 'batch') : 'batch'
      for (const entry of job.token === 1 ? first : second) await save(job, cursor, entry)
      failFirstRun(job)
    }
    t.expect(await settle(handle)).toMatchObject({
      state: 'dead',
      attempts: 2,
      error: t.expect.stringMatching(AMBIGUOUS),
    })
    t.expect(await entries()).toEqual(first)
  })

  test.concurrent.for([
    ['starts over', () => 'ab'],
    ['reads its cursor', (job) => (job.cursor === 'a' ? 'ba' : 'ab')],
  ])('a handler that %s, saves old cursors and fails runs out of attempts', async ([, cursorsOf], t) => {
    const { settle } = await ledger(t, driver)
    const attempts = []
    async function handle(job) {
      for (const cursor of cursorsOf(job)) await job.checkpoint(cursor)
      attempts.push(job.attempt)
      throw new Error('declined')
    }
    t.expect(await settle(handle, { attempts: 3 })).toMatchObject({ state: 'dead', error: 'declined' })
    t.expect(attempts).toEqual([1, 2, 3])
  })

  test.concurrent.for([
    ['goes on after its cursor', (job) => [job.cursor + 1], 'done', ['3']],
    ['starts over at its position', () => [2, 3], 'dead', []],
    ['starts over before its cursor', () => [1, 2, 3], 'dead', []],
  ])('a job with a checkpoint of version 1 that %s writes nothing twice', async ([, cursorsOf, state, written], t) => {
    const { query, save, entries, settle } = await ledger(t, driver)
    await query("update lameduck_jobs set cursor = '2', token = 1")
    async function handle(job) {
      for (const cursor of cursorsOf(job)) await save(job, cursor)
    }
    t.expect(await settle(handle)).toMatchObject({ state })
    t.expect(await entries()).toEqual(written)
  })

  test.concurrent('the cursors of jobs that are done or gone are deleted, and those of a dead job kept', async (t) => {
    const { store, query, id, settle } = await ledger(t, driver)
    const [done, dead] = [await enqueue(store, 'other'), await enqueue(store, 'other')]
    await query(`update lameduck_jobs set state = 'done' where id = '${done}'`)
    await query(`update lameduck_jobs set state = 'dead' where id = '${dead}'`)
    for (const job of [done, dead, 'gone'])
      await query(`insert into lameduck_checkpoints values ('${job}', '', 1, 1, null)`)
    await settle((job) => job.checkpoint(1))
    t.expect((await query('select job from lameduck_checkpoints')).map(({ job }) => job).sort()).toEqual(
      [id, dead].sort(),
    )
  })
})

describe.each(DRIVERS.filter(({ name }) => ['pg', 'knex'].includes(name)))('strict isolation on $name', (driver) => {
  test.concurrent.for(['repeatable read', 'serializable'])(
    'checkpoints outlast their lease under %s',
    async (level, t) => {
      const database = await driver.newDatabase(t)
      const name = new URL(database.location).pathname.slice(1)
      await (await database.open()).query(`alter database ${name} set default_transaction_isolation = '${level}'`)
      const { store, run, query } = await database.open()
      const ids = [await enqueue(store, 'book', true), await enqueue(store, 'book', true), await enqueue(store, 'book')]
      const go = deferred()
      async function handle(job) {
        const { signal } = job
        let seen = level
        async function work(tx) {
          seen = (await run(tx, "select current_setting('transaction_isolation') as level"))[0].level
          await go.promise
        }
        await (job.input ? job.checkpoint(1, work) : go.promise)
        return [seen, job.token, signal.aborted]
      }
      await start(t, store.worker('book', handle, { lease: 1500, attempts: 1 }))
      await untilState(t, store, ids[2], ['running'])
      const leaseEnd = async () =>
        Number((await query(`select due_at from lameduck_jobs where id = '${ids[2]}'`))[0].due_at)
      const first = await leaseEnd()
      // The job with no checkpoint is renewed all the while.
      await until(t, async () => (await leaseEnd()) > first + 1800)
      go.resolve()
      for (const id of ids) t.expect(await untilState(t, store, id)).toMatchObject({ result: [level, 1, false] })
    },
  )
})
