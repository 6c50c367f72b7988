import { describe, test } from 'vitest'
import { deferred } from '../../src/common/wait.js'
import { DATABASES, DRIVERS } from './drivers.js'
import { enqueue, start, until, untilState } from './jobs-support.js'

const enqueueMany = (store, jobs) => store.transaction((tx) => store.enqueueMany(tx, jobs))
const countJobs = async (query) => (await query('select id from lameduck_jobs')).length

describe.each(DRIVERS)('enqueue on $name', (driver) => {
  test.concurrent('a batch keeps its order, its text and its options, and its priorities hold', async (t) => {
    const { store } = await driver.open(t)
    const text = `'"\\ $1 ? :a \0 \ud800 é`
    const held = await enqueue(store, 'mail', 'held', { unique: "it's $1", delay: '1h' })
    const ids = await enqueueMany(store, [
      { name: 'mail', input: text, priority: -1 },
      { name: 'mail', input: 'duplicate', unique: "it's $1" },
      { name: 'mail', input: 'later', runAt: new Date(Date.now() + 3_600_000), priority: 9 },
      { name: 'mail', priority: 2 },
      { name: 'mail', input: 'plain', unique: 'new' },
      { name: 'mail', input: 'duplicate', unique: 'new' },
    ])
    t.expect([ids[1], ids[5]]).toEqual([held, ids[4]])
    const ran = []
    await start(
      t,
      store.worker('mail', ({ input }) => ran.push(input), { concurrency: 1 }),
    )
    await untilState(t, store, ids[0])
    t.expect(ran).toEqual([undefined, 'plain', text])
  })
})

describe.each(DATABASES)('enqueue on $name', (driver) => {
  test.concurrent.for([
    ['delay', () => ({ delay: '400ms' })],
    ['runAt', (now) => ({ runAt: new Date(now + 400) })],
  ])('a job with %s starts no sooner', async ([, optionsAt], t) => {
    const { store } = await driver.open(t)
    await start(
      t,
      store.worker('mail', () => Date.now()),
    )
    const now = Date.now()
    const { result } = await untilState(t, store, await enqueue(store, 'mail', null, optionsAt(now)))
    t.expect(result).toBeGreaterThanOrEqual(now + 399)
  })

  test.concurrent.for([1, 4, 50])(
    'a worker of %i slots starts jobs by priority, then by age',
    async (concurrency, t) => {
      const { store, query } = await driver.open(t)
      const priorities = [0, -32_767, 5, 32_767, 0, 5, -1, 1]
      for (const [age, priority] of priorities.entries()) {
        await enqueue(store, 'mail', age, { priority, runAt: new Date(age) })
        await enqueue(store, 'mail', 'delayed', { priority: priority - Math.sign(priority), delay: '1d' })
        await enqueue(store, 'other', age, { priority })
      }
      const ran = []
      await start(
        t,
        store.worker('mail', ({ input }) => ran.push(input), { concurrency }),
      )
      await until(t, async () => (await query("select id from lameduck_jobs where state = 'done'")).length === 8)
      t.expect(ran).toEqual([3, 2, 5, 7, 0, 4, 6, 1])
    },
  )

  test.concurrent('a job whose id only looks as if it held a priority runs too', async (t) => {
    const { store, query } = await driver.open(t)
    const id = '00000000-0000-8000-8000-0000000abcde'
    await query(`insert into lameduck_jobs (id, name, due_at) values ('${id}', 'mail', 0)`)
    await start(
      t,
      store.worker('mail', () => {}),
    )
    t.expect(await untilState(t, store, id)).toMatchObject({ state: 'done' })
  })

  test.concurrent('a unique key is held while its job waits or runs, for that name alone', async (t) => {
    const { store, query } = await driver.open(t)
    const add = (name = 'mail') => enqueue(store, name, null, { unique: 'ada' })
    const [first, ...racers] = await Promise.all([1, 2, 3, 4, 5].map(() => add()))
    t.expect(racers).toEqual(Array(4).fill(first))
    t.expect(await add('other')).not.toBe(first)
    const finish = deferred()
    await start(
      t,
      store.worker('mail', () => finish.promise),
    )
    await untilState(t, store, first, ['running'])
    t.expect([await add(), await countJobs(query)]).toEqual([first, 2])
    finish.resolve()
    await untilState(t, store, first)
    t.expect(await add()).not.toBe(first)
  })

  test.concurrent.for([
    ['dead', "update lameduck_jobs set state = 'dead', due_at = null"],
    ['cancelled', "update lameduck_jobs set state = 'cancelled', due_at = null"],
    ['gone', 'delete from lameduck_jobs'],
  ])('the key of a job that is %s goes to one of those who race for it', async ([, end], t) => {
    const { store, query } = await driver.open(t)
    const add = () => enqueue(store, 'mail', null, { unique: 'ada' })
    const old = await add()
    await query(end)
    const ids = new Set(await Promise.all([1, 2, 3, 4, 5].map(add)))
    t.expect([ids.size, ids.has(old)]).toEqual([1, false])
    t.expect(await query("select id from lameduck_jobs where state = 'waiting'")).toEqual([{ id: [...ids][0] }])
  })

  test.concurrent('the keys of jobs that are done are deleted', async (t) => {
    const { store, query } = await driver.open(t)
    const waiting = await enqueue(store, 'other', null, { unique: 'ada' })
    await enqueue(store, 'mail', null, { unique: 'ada' })
    await start(
      t,
      store.worker('mail', () => {}),
    )
    await until(t, async () => (await query('select job from lameduck_job_keys')).length === 1)
    t.expect(await query('select job from lameduck_job_keys')).toEqual([{ job: waiting }])
  })

  test.concurrent('a batch that needs several statements is whole, and an empty one is nothing', async (t) => {
    const { store, query } = await driver.open(t)
    const ids = await enqueueMany(
      store,
      Array.from({ length: 5001 }, (_, n) => ({ name: 'mail', input: n, unique: `${n}` })),
    )
    t.expect([await countJobs(query), (await store.job(ids[5000])).input]).toEqual([5001, 5000])
    t.expect(await enqueueMany(store, [])).toEqual([])
  })

  test.concurrent('bad options are refused, and add nothing', async (t) => {
    const { store, query } = await driver.open(t)
    for (const [options, message] of [
      [{ after: '1h' }, 'no option "after"'],
      [{ delay: '1h', runAt: new Date() }, 'not both'],
      [{ delay: '5' }, 'has no unit'],
      [{ delay: 1e15 }, 'centuries'],
      [{ runAt: '2030-01-01' }, 'valid Date'],
      [{ runAt: new Date('never') }, 'valid Date'],
      [{ priority: 1.5 }, 'whole number'],
      [{ priority: 40_000 }, 'whole number'],
      [{ unique: 7 }, 'unique key'],
      [new Date(), 'Give an object'],
    ]) {
      await t.expect(enqueue(store, 'mail', null, options)).rejects.toThrow(message)
    }
    await t
      .expect(enqueueMany(store, [{ name: 'mail' }, { name: 'mail', data: 1 }]))
      .rejects.toThrow('no option "data"')
    await t.expect(enqueueMany(store, 'mail')).rejects.toThrow('Call it as enqueueMany')
    t.expect(await countJobs(query)).toBe(0)
  })

  if (driver.database === 'postgres') {
    test.concurrent.for(['commits', 'rolls back'])('a duplicate waits for a transaction that %s', async (end, t) => {
      const { store, query, own } = await driver.open(t)
      const [added, finish] = [deferred(), deferred()]
      const first = own(async (tx) => {
        const ids = await Promise.all([1, 2].map(() => store.enqueue(tx, 'mail', null, { unique: 'ada' })))
        added.resolve(ids)
        await finish.promise
        if (end === 'rolls back') throw new Error('undo')
      }).catch(() => {})
      const [id, twin] = await added.promise
      const second = enqueue(store, 'mail', null, { unique: 'ada' })
      const waiters = "select 1 from pg_stat_activity where wait_event_type = 'Lock' and datname = current_database()"
      await until(t, async () => (await query(waiters)).length > 0)
      finish.resolve()
      await first
      t.expect([twin, (await second) === id, await countJobs(query)]).toEqual([id, end === 'commits', 1])
    })
  }
})
