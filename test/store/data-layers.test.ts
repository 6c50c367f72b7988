// What is particular to Prisma, TypeORM, Sequelize and postgres.js. The suites over DRIVERS hold what they share.
import { AsyncLocalStorage } from 'node:async_hooks'
import { postgresStore } from 'lameduck/postgres'
import { fromPostgresJs } from 'lameduck/postgres-js'
import { fromPrisma } from 'lameduck/prisma'
import { fromSequelize } from 'lameduck/sequelize'
import { fromTypeOrm } from 'lameduck/typeorm'
import postgres from 'postgres'
import { Sequelize } from 'sequelize'
import { DataSource } from 'typeorm'
import { describe, expect, test } from 'vitest'
import { deferred } from '../../src/common/wait.js'
import { refusalOf, renameField, versionOf } from '../support/libraries.js'
import { newPrisma } from './connect.js'
import { DRIVERS, POOLED_LIBRARIES } from './drivers.js'
import { until } from './jobs-support.js'

const code = (name) => expect.objectContaining({ code: `LAMEDUCK_${name}` })
const only = (wanted) => DRIVERS.filter(({ name }) => name === wanted)
const INSERT = 'insert into orders values (1)'

function fail() {
  throw new Error('out of stock')
}

/** `written()` gives the number of orders and the number of jobs. */
async function shop(t) {
  const database = await only('pg')[0].newDatabase(t)
  const { query } = await database.open()
  await query('create table orders (id integer primary key)')
  const count = async (table) => (await query(`select 1 from ${table}`)).length
  return { url: database.location, query, written: async () => [await count('orders'), await count('lameduck_jobs')] }
}

/** The first statement has passed the library's own check, and waits in a hook until its connection serves another. */
async function expectHeldStatementRefused(store, write, hook, written) {
  let late
  const first = store.transaction(async (tx) => {
    late = write(tx).catch((error) => error)
    await hook.reached.promise
    fail()
  })
  await expect(first).rejects.toThrow('out of stock')
  await store.transaction(() => hook.goOn.resolve() ?? late)
  expect([await late, await written()]).toEqual([expect.any(Error), [0, 0]])
}

function newHook() {
  const [reached, goOn] = [deferred(), deferred()]
  return { reached, goOn, hold: (text) => (text === INSERT ? (reached.resolve() ?? goOn.promise) : undefined) }
}

test.for([fromPrisma, fromTypeOrm, fromSequelize, fromPostgresJs])('a wrong argument is refused by %o', (from) => {
  for (const wrong of [undefined, {}, 'postgres://127.0.0.1:1'])
    expect(() => from(wrong)).toThrow(code('INVALID_OPTION'))
})

test.for(POOLED_LIBRARIES)("$name works behind PgBouncer, and leaves the user's text as it is", async (driver, t) => {
  const { store, own } = await driver.open(t)
  const input = { snake_case: "$1 $$ :name ? \\ '", camelCase: [1] }
  const work = (tx) => store.enqueue(tx, 'ship $1 :name', input)
  const request = async (_, n) => (await store.idempotent({ scope: 'a', key: `$${n}` }, work)).result
  for (const id of await Promise.all([own(work), ...Array.from({ length: 8 }, request)])) {
    expect(await store.job(id)).toMatchObject({ name: 'ship $1 :name', input })
  }
})

describe.each(only('prisma'))('$name', () => {
  async function open(t, options?) {
    const made = await shop(t)
    const prisma = newPrisma(made.url, options)
    t.onTestFinished(() => prisma.$disconnect())
    // A service has often connected before it opens the store.
    await prisma.order.count()
    return { ...made, prisma, store: await postgresStore(fromPrisma(prisma)) }
  }

  test("the store's transactions outlast Prisma's limits, and the user's do not", async (t) => {
    const { prisma, store, query, written } = await open(t, { transactionOptions: { timeout: 20, maxWait: 1 } })
    const slowly = async (tx) => {
      await tx.order.create({ data: { id: 1 } })
      await tx.$executeRaw`select pg_sleep(0.1)`
      await store.enqueue(tx, 'ship')
    }
    await store.transaction(slowly)
    const busy = "select 1 from pg_stat_activity where state = 'idle in transaction' and datname = current_database()"
    const timedOut = async (tx) => {
      await until(t, async () => (await query(busy)).length === 0)
      await store.enqueue(tx, 'ship')
    }
    await expect(prisma.$transaction(timedOut, { maxWait: 30_000 })).rejects.toEqual(code('NOT_A_TRANSACTION'))
    expect(await written()).toEqual([1, 1])
  })

  test('the store goes on after $disconnect(), as Prisma does', async (t) => {
    const { prisma, store } = await open(t)
    const id = await store.transaction((tx) => store.enqueue(tx, 'ship'))
    await prisma.$disconnect()
    expect(await store.job(id)).toMatchObject({ id })
  })

  test('stores on one client know that they share a pool', async (t) => {
    const { prisma, store } = await open(t)
    const other = await postgresStore(fromPrisma(prisma.$extends({})), { prefix: 'other_' })
    await expect(store.transaction(() => other.transaction(() => {}))).rejects.toEqual(code('NESTED_TRANSACTION'))
  })

  test('a transaction, another adapter or a hidden engine is refused', async (t) => {
    const { prisma, store } = await open(t)
    await store.transaction((tx) => expect(() => fromPrisma(tx)).toThrow('not a transaction'))
    const { $transaction, _engine } = prisma
    expect(() => fromPrisma({ $transaction, _engine, _engineConfig: {} })).toThrow('needs the pg adapter')
    expect(() => fromPrisma({ $transaction })).toThrow(code('UNSUPPORTED_LIBRARY'))
  })
})

describe.each(only('typeorm'))('$name', () => {
  async function open(t, subscriber = {}) {
    const made = await shop(t)
    const db = await new DataSource({ type: 'postgres', url: made.url }).initialize()
    t.onTestFinished(() => db.destroy())
    const store = await postgresStore(fromTypeOrm(db))
    db.subscribers.push(subscriber)
    return { ...made, db, store }
  }

  test('a subscriber can use the connection after the commit', async (t) => {
    const { store, written } = await open(t, { afterTransactionCommit: ({ manager }) => manager.query(INSERT) })
    await store.transaction((tx) => store.enqueue(tx, 'ship'))
    expect(await written()).toEqual([1, 1])
  })

  // TypeORM 0.3.20 does not wait for its subscribers.
  test.skipIf(versionOf('typeorm').startsWith('0.'))(
    'a statement that a subscriber holds up does not outlive its transaction',
    async (t) => {
      const hook = newHook()
      const { store, written } = await open(t, { beforeQuery: ({ query }) => hook.hold(query) })
      await expectHeldStatementRefused(store, (tx) => tx.query(INSERT), hook, written)
    },
  )

  test("a query runner's manager is a transaction only while one is open, and savepoints take their jobs", async (t) => {
    const { db, store, written } = await open(t)
    const runner = db.createQueryRunner()
    await runner.startTransaction()
    await store.enqueue(runner.manager, 'ship')
    await expect(runner.manager.transaction((tx) => store.enqueue(tx, 'mail').then(fail))).rejects.toThrow('stock')
    await runner.commitTransaction()
    expect(() => store.enqueue(runner.manager, 'ship')).toThrow(code('NOT_A_TRANSACTION'))
    await runner.release()
    expect(await written()).toEqual([0, 1])
  })

  test('a manager, a data source that is not initialised or a hidden pool is refused', async (t) => {
    const { db, url } = await open(t)
    expect(() => fromTypeOrm(db.manager)).toThrow('not an EntityManager')
    expect(() => fromTypeOrm(new DataSource({ type: 'postgres', url }))).toThrow('initialize()')
    expect(() => fromTypeOrm({ ...db, driver: {} })).toThrow(refusalOf('typeorm'))
  })
})

describe.each(only('sequelize'))('$name', () => {
  async function open(t) {
    const made = await shop(t)
    const db = new Sequelize(made.url, { logging: false })
    t.onTestFinished(() => db.close())
    return { ...made, db, store: await postgresStore(fromSequelize(db)) }
  }

  test("with CLS, the user's statements join the store's transaction, and the store's join none", async (t) => {
    const context = new AsyncLocalStorage()
    Sequelize.useCLS({
      run: (work) => context.run(new Map(), work),
      bind: (work) => work,
      get: (name) => context.getStore()?.get(name),
      set: (name, value) => context.getStore().set(name, value),
    })
    t.onTestFinished(() => void delete Sequelize._cls)
    const { db, store, written } = await open(t)
    await expect(store.transaction(() => db.query(INSERT).then(fail))).rejects.toThrow('out of stock')
    await db.transaction(async (tx) => expect(await store.job(await store.enqueue(tx, 'ship'))).toBeUndefined())
    expect(await written()).toEqual([0, 1])
  })

  test('afterCommit hooks run, and savepoints take their jobs', async (t) => {
    const { db, store, written } = await open(t)
    await store.transaction(async (transaction) => {
      transaction.afterCommit(() => db.query(INSERT))
      await store.enqueue(transaction, 'ship')
      await expect(db.transaction({ transaction }, (tx) => store.enqueue(tx, 'mail').then(fail))).rejects.toThrow(
        'stock',
      )
    })
    expect(await written()).toEqual([1, 1])
  })

  test('a hidden pool is refused', () => {
    const db = new Sequelize('postgres://127.0.0.1:1')
    renameField(db.connectionManager, 'pool')
    expect(() => fromSequelize(db)).toThrow(refusalOf('sequelize'))
  })
})

describe.each(only('postgresjs'))('$name', () => {
  const isVersion3 = versionOf('postgres').startsWith('3.')
  async function open(t, options = {}) {
    const made = await shop(t)
    const sql = postgres(made.url, { max: 1, onnotice() {}, ...options })
    t.onTestFinished(() => sql.end({ timeout: 0 }))
    return { ...made, sql, store: await postgresStore(fromPostgresJs(sql)) }
  }

  test('fragments, helpers, cursors and savepoints work in a callback', async (t) => {
    const { store, written } = await open(t)
    const ids = await store.transaction(async (tx) => {
      await tx`insert into ${tx('orders')} ${tx({ id: 1 })}`
      await tx.savepoint((inner) => [inner`insert into orders values (${2})`])
      await expect(
        tx.savepoint((inner) => store.enqueue(inner, 'mail').then(() => inner.unsafe(INSERT))),
      ).rejects.toThrow()
      await store.enqueue(tx, 'ship')
      const seen = []
      for await (const [{ id }] of tx`select id from orders ${tx`order by id desc`}`.cursor()) seen.push(id)
      return seen
    })
    expect([ids, await written()]).toEqual([
      [2, 1],
      [2, 1],
    ])
  })

  test("a savepoint that runs on after its transaction does not harm the connection's next one", async (t) => {
    const { store, written } = await open(t)
    const [inside, goOn] = [deferred(), deferred()]
    let late
    const first = store.transaction((tx) => {
      const work = (inner) => inside.resolve() ?? goOn.promise.then(() => inner.unsafe(INSERT))
      late = tx.savepoint(work).catch((error) => error)
      return inside.promise.then(fail)
    })
    await expect(first).rejects.toThrow('out of stock')
    await store.transaction(async (tx) => {
      goOn.resolve()
      expect(await late).toEqual(code('NOT_A_TRANSACTION'))
      await store.enqueue(tx, 'ship')
    })
    expect(await written()).toEqual([0, 1])
  })

  test("the store's statements are not prepared, and no transform of values reaches them", async (t) => {
    const { sql, store } = await open(t, { transform: { ...postgres.pascal, value: { from: () => 'rewritten' } } })
    const id = await store.transaction((tx) => store.enqueue(tx, 'ship', { a_b: 1 }))
    expect(await store.job(id)).toMatchObject({ id, input: { a_b: 1 }, state: 'waiting' })
    expect(await sql.unsafe("select 1 from pg_prepared_statements where statement like '%lameduck%'")).toHaveLength(0)
  })

  test('a transform of rows does not reach the store, or is refused on version 3', async (t) => {
    const opening = open(t, { transform: { row: { from: () => 'rewritten' } } })
    if (isVersion3) return expect(opening).rejects.toEqual(refusalOf('postgres'))
    const { store } = await opening
    expect(await store.job(await store.transaction((tx) => store.enqueue(tx, 'ship')))).toMatchObject({ name: 'ship' })
  })

  test.skipIf(isVersion3)('tx.rollback() is not acknowledged', async (t) => {
    const { store, written } = await open(t)
    const work = (tx) => store.enqueue(tx, 'ship').then(() => tx.rollback())
    await expect(store.transaction(work)).rejects.toEqual(code('ROLLED_BACK'))
    expect(await written()).toEqual([0, 0])
  })
})
