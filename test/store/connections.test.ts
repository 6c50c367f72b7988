import { once } from 'node:events'
import { createConnection, createServer } from 'node:net'
import { setTimeout as sleep } from 'node:timers/promises'
import { createLifecycle } from 'lameduck'
import { postgresStore } from 'lameduck/postgres'
import pg from 'pg'
import { describe, expect, test } from 'vitest'
import { deferred } from '../../src/common/wait.js'
import { findProgram } from '../support/programs.js'
import { startPgBouncer } from '../support/servers/pgbouncer.js'
import { connect } from './connect.js'
import { DRIVERS } from './drivers.js'
import { enqueue, until, untilState } from './jobs-support.js'
import { publish, untilEmpty } from './outbox.js'

const POSTGRES = DRIVERS.filter(({ database }) => database === 'postgres')
const LIBRARIES = POSTGRES.filter(({ name }) => name !== 'pgbouncer')
const KEY = { scope: 'ada', key: 'k' }
const POOL_SIZE = 10
const times = (count, make) => Array.from({ length: count }, (_, n) => make(n))

async function start(t, ...components) {
  const life = createLifecycle({ signals: false, logger: false })
  for (const component of components) life.add(component)
  await life.start()
  t.onTestFinished(() => life.shutdown())
}

describe.each(LIBRARIES)('$name', (driver) => {
  test('leases are renewed while every slot is in a checkpoint', async (t) => {
    const database = await driver.newDatabase(t)
    const [{ store }, { query }] = [await database.open(), await database.open()]
    const ids = await Promise.all(times(POOL_SIZE, () => enqueue(store, 'ship')))
    const finish = deferred()
    let inside = 0
    const handle = (job) => job.checkpoint(1, () => ++inside && finish.promise)
    await start(t, store.worker('ship', handle, { lease: '3s' }))
    await until(t, () => inside >= POOL_SIZE - 1)
    const [{ last }] = await query('select max(due_at) as last from lameduck_jobs')
    await until(t, async () => (await query(`select 1 from lameduck_jobs where due_at > ${last}`)).length === POOL_SIZE)
    finish.resolve()
    for (const id of ids) expect(await untilState(t, store, id)).toMatchObject({ state: 'done', error: undefined })
    expect(inside).toBe(POOL_SIZE)
  })

  test('the relay goes on while callbacks hold all the connections that they may', async (t) => {
    const database = await driver.newDatabase(t)
    const [{ store }, replica] = [await database.open(), await database.open()]
    const finish = deferred()
    const slow = times(POOL_SIZE, () => store.transaction(() => finish.promise))
    await start(
      t,
      store.relay(() => {}),
    )
    await publish(replica.store, ['a0'])
    await untilEmpty(t, replica)
    finish.resolve()
    await Promise.all(slow)
  })

  test('duplicates of a slow request hold one connection in each process, and then replay it', async (t) => {
    const database = await driver.newDatabase(t)
    const replicas = [await database.open(), await database.open()]
    const [claimed, finish] = [deferred(), deferred()]
    const first = replicas[0].store.idempotent(KEY, () => claimed.resolve() ?? finish.promise)
    await claimed.promise
    const duplicates = replicas.flatMap(({ store }) => times(30, () => store.idempotent(KEY, () => 'again')))
    const blocked = async () =>
      (
        await replicas[0].query(
          "select 1 from pg_stat_activity where wait_event_type = 'Lock' and datname = current_database()",
        )
      ).length
    await until(t, blocked)
    for (const [n, { store }] of replicas.entries()) await store.idempotent({ ...KEY, key: `other ${n}` }, () => {})
    expect(await blocked()).toBe(1)
    finish.resolve('placed')
    await first
    expect(await Promise.all(duplicates)).toEqual(Array(60).fill({ result: 'placed', replayed: true }))
  })

  test('a store call inside a callback is refused, and one that it leaves for later is not', async (t) => {
    const { store, run } = await driver.open(t)
    const id = await enqueue(store, 'ship')
    const calls = [() => enqueue(store, 'mail'), () => store.idempotent(KEY, () => {}), () => store.job(id)]
    const nested = (n) => store.transaction((tx) => run(tx, 'select 1').then(calls[n % calls.length]))
    const codes = await Promise.all(times(POOL_SIZE * 2, (n) => nested(n).catch(({ code }) => code)))
    expect(new Set(codes)).toEqual(new Set(['LAMEDUCK_NESTED_TRANSACTION']))

    const committed = deferred()
    const { later } = await store.transaction(() => ({ later: committed.promise.then(() => store.job(id)) }))
    committed.resolve()
    expect(await later).toMatchObject({ id })
  })
})

test.for(LIBRARIES.slice(0, 1))("a wait for a connection ends at the pool's own timeout", async (driver, t) => {
  const connectionString = (await driver.newDatabase(t)).location
  const pool = new pg.Pool({ connectionString, max: 2, connectionTimeoutMillis: 1000 })
  t.onTestFinished(() => pool.end())
  const [store, neighbour] = [await postgresStore(pool), await postgresStore(pool, { prefix: 'other_' })]
  const finish = deferred()
  const slow = store.transaction(() => finish.promise)
  await expect(neighbour.transaction(() => {})).rejects.toMatchObject({ code: 'LAMEDUCK_STORE_BUSY' })
  finish.resolve()
  await slow
  expect(await neighbour.transaction(() => 'done')).toBe('done')
})

/** After `failOver`, the connections that were open pass nothing on and never close. New ones work. */
async function startLink(t, location) {
  const url = new URL(location)
  const target = Number(url.port)
  const sockets = []
  const server = createServer((client) => {
    const database = createConnection(target, '127.0.0.1')
    client.pipe(database).pipe(client)
    for (const socket of [client, database]) sockets.push(socket.setNoDelay().on('error', () => {}))
  }).listen(0, '127.0.0.1')
  await once(server, 'listening')
  t.onTestFinished(() => {
    server.close()
    for (const socket of sockets) socket.destroy()
  })
  url.port = server.address().port
  function failOver() {
    for (const socket of sockets) socket.unpipe()
  }
  async function stall(ms) {
    const stalled = [...sockets]
    for (const socket of stalled) socket.pause()
    await sleep(ms)
    for (const socket of stalled) socket.resume()
  }
  return { url: url.href, failOver, stall }
}

// The libraries run side by side in one test, since each takes seconds of waiting.
test.runIf(POSTGRES.length > 0)(
  'silent connections are replaced, and slow statements are left alone',
  async (t) => {
    async function failOver(driver, reach = async (url) => url) {
      const database = await driver.newDatabase(t)
      const direct = await database.open()
      const link = await startLink(t, database.location)
      const { store, query, close } = await connect(driver.connector, await reach(link.url))
      t.onTestFinished(close)
      const sent = deferred()
      await start(
        t,
        store.worker('ship', () => {}),
        store.relay(({ topic }) => sent.resolve(topic)),
      )
      await Promise.all(times(POOL_SIZE, () => query('select pg_sleep(0.1)')))

      link.failOver()
      const caught = times(POOL_SIZE, (n) => (n % 2 ? query('select 1') : store.transaction(() => {})))
      const outcomes = await Promise.allSettled(caught)
      expect(
        outcomes.map(({ status }) => status),
        driver.name,
      ).toContain('rejected')
      await direct.store.transaction((tx) => direct.store.publish(tx, { topic: 'orders' }))
      expect(await untilState(t, direct.store, await enqueue(direct.store, 'ship'))).toMatchObject({ state: 'done' })
      expect(await sent.promise).toBe('orders')
    }
    async function runSlowly(driver) {
      const { store, run } = await driver.open(t)
      const slow = `select 1 as n from pg_sleep(${LIBRARIES.includes(driver) ? 9 : 17})`
      expect(await store.transaction((tx) => run(tx, slow))).toEqual([{ n: 1 }])
    }
    async function readElsewhere(driver) {
      const link = await startLink(t, (await driver.newDatabase(t)).location)
      const { query, close } = await connect(driver.connector, link.url)
      t.onTestFinished(close)
      const [, rows] = await Promise.all([link.stall(17_000), query('select 1 as n')])
      expect(rows).toEqual([{ n: 1 }])
    }
    async function uploadSlowly(driver) {
      const link = await startLink(t, (await driver.newDatabase(t)).location)
      const { query, close } = await connect(driver.connector, link.url)
      t.onTestFinished(close)
      const [, rows] = await Promise.all([link.stall(11_000), query(`select length('${'x'.repeat(500_000)}') as n`)])
      expect(rows).toEqual([{ n: 500_000 }])
    }
    async function throughPooler(target) {
      const url = new URL(target)
      const pooler = await startPgBouncer(findProgram('pgbouncer'), target)
      t.onTestFinished(() => pooler.stop())
      url.port = pooler.port
      return url.href
    }
    await Promise.all([
      // postgres.js hides its connections, so it has to find the silent ones by its own timeout.
      ...POSTGRES.map((driver) =>
        failOver(driver, async (url) => (driver.name.endsWith('postgresjs') ? `${url}?query_timeout=5` : url)),
      ),
      // Here it is the pooler's own connections that go silent.
      POSTGRES.length > LIBRARIES.length && failOver(LIBRARIES[0], throughPooler),
      ...POSTGRES.map(runSlowly),
      uploadSlowly(LIBRARIES[0]),
      ...POSTGRES.filter((driver) => !LIBRARIES.includes(driver)).map(readElsewhere),
    ])
  },
  90_000,
)
