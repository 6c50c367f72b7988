import { createLifecycle } from 'lameduck'
import { describe, expect, test } from 'vitest'
import { deferred } from '../../src/common/wait.js'
import { DRIVERS } from './drivers.js'
import { enqueue, until, untilState } from './jobs-support.js'

const KEY = { scope: 'ada', key: 'k' }
let roles = 0

async function startWorker(t, store, handle) {
  const life = createLifecycle({ signals: false, logger: false })
  life.add(store.worker('ship', handle))
  await life.start()
  t.onTestFinished(() => life.shutdown())
}

describe.each(DRIVERS.filter(({ database }) => database === 'postgres'))('$name', (driver) => {
  async function tenant(t) {
    const connection = await driver.open(t)
    const name = `tenant_${roles++}`
    await connection.query(`create role ${name}`)
    await connection.query(`create schema ${name}`)
    return { ...connection, name }
  }

  test.for(['search_path', 'role'])(
    'a %s that a transaction sets applies to its own statements only',
    async (setting, t) => {
      const { store, run, own, query, name } = await tenant(t)
      const seen = []
      async function work(tx) {
        await run(tx, `set local ${setting} = ${name}`)
        const look = () =>
          run(tx, `select current_setting('${setting}') as value`).then(([row]) => seen.push(row.value))
        await Promise.all([store.publish(tx, { topic: 'orders', key: 'a' }), look()])
        const id = await store.enqueue(tx, 'mail')
        await look()
        return id
      }
      const { result } = await store.idempotent(KEY, work)
      expect(await store.idempotent(KEY, work)).toEqual({ result, replayed: true })
      await own(work)
      await startWorker(t, store, (job) => job.checkpoint(1, work))
      expect(await untilState(t, store, await enqueue(store, 'ship'))).toMatchObject({ state: 'done', progress: 1 })
      expect(seen).toEqual(Array(6).fill(name))
      expect(await query('select 1 from lameduck_outbox')).toHaveLength(3)
      expect(await query(`select 1 where current_setting('${setting}') = '${name}'`)).toEqual([])
    },
  )

  if (driver.name === 'pgbouncer') return

  async function openWith(t, setting) {
    const database = await driver.newDatabase(t)
    const admin = await database.open()
    await admin.query(`alter database ${new URL(database.location).pathname.slice(1)} set ${setting}`)
    const waiters = "select 1 from pg_stat_activity where wait_event_type = 'Lock' and datname = current_database()"
    const untilBlocked = () => until(t, async () => (await admin.query(waiters)).length > 0)
    return { ...(await database.open()), open: database.open, admin, untilBlocked }
  }

  test("tables are used where they are found, whatever that schema's name", async (t) => {
    const { store, admin, open } = await openWith(t, 'search_path = first, "Odd one", public')
    const id = await enqueue(store, 'ship')
    await admin.query('alter schema public rename to "Odd one"')
    await admin.query('create schema first')
    await admin.query('delete from "Odd one".lameduck_schema where version > 1')
    expect(await (await open()).store.job(id)).toMatchObject({ state: 'waiting' })
    expect(await admin.query("select 1 from pg_tables where schemaname = 'first'")).toEqual([])
  })

  describe.each(['repeatable read', 'serializable'])('with a default of %s', (level) => {
    const open = (t) => openWith(t, `default_transaction_isolation = '${level}'`)

    test("a callback keeps it, and another replica's duplicate is replayed", async (t) => {
      const { store, run, open: another, untilBlocked } = await open(t)
      const replica = await another()
      const claimed = deferred()
      const first = store.idempotent(KEY, async (tx) => {
        claimed.resolve()
        await untilBlocked()
        return (await run(tx, "select current_setting('transaction_isolation') as level"))[0].level
      })
      await claimed.promise
      expect(await replica.store.idempotent(KEY, () => 'again')).toEqual({ result: level, replayed: true })
      await first
    })

    test("the store's own statement outlives a change to its row", async (t) => {
      const { store, admin, untilBlocked } = await open(t)
      const id = await enqueue(store, 'ship')
      await admin.query("update lameduck_jobs set state = 'dead', due_at = null")
      let retried
      await admin.own(async (tx) => {
        await admin.run(tx, "update lameduck_jobs set error = 'seen'")
        retried = store.retryJob(id)
        await untilBlocked()
      })
      expect(await retried).toBe(true)
    })

    test('different keys do not conflict', async (t) => {
      const { store, query } = await open(t)
      // The planner reads the whole of a table that it knows to be small.
      await store.idempotent(KEY, () => {})
      await query('analyze lameduck_keys')
      const keys = Array.from({ length: 40 }, (_, n) => String(n))
      const answers = await Promise.all(keys.map((key) => store.idempotent({ ...KEY, key }, () => key)))
      expect(answers.map(({ result }) => result)).toEqual(keys)
    })
  })
})
