import { describe, expect, test } from 'vitest'
import { idempotencyKey, problemOf } from '../../dist/index.js'
import { deferred } from '../../src/common/wait.js'
import { runSource } from '../support/service.js'
import { connect } from './connect.js'
import { DATABASES, DRIVERS } from './drivers.js'

const KEY = { scope: 'account-1', key: 'k', request: { item: 'tea', count: 2 } }

/** `order(result)` is a callback that writes one order and gives `result`, on a driver of either kind. */
async function shop(database, options) {
  const connection = await database.open(options)
  await connection.query('create table if not exists orders (id text)')
  const order = (result) => (tx) => {
    const written = connection.run(tx, "insert into orders values ('o')")
    const answer = () => (typeof result === 'function' ? result() : result)
    return written.then ? written.then(answer) : answer()
  }
  return { ...connection, order, orders: async () => (await connection.query('select id from orders')).length }
}
const newShop = async (t, driver, options) => shop(await driver.newDatabase(t), options)

describe.each(DRIVERS)('keys on $name', (driver) => {
  test('a repeat gets an equal result and no second effect, whatever the order of its properties', async (t) => {
    const { store, order, orders } = await newShop(t, driver)
    const result = { at: new Date(0), note: `'; drop table orders; -- ? $1 \0 \ud800 🦆`, gone: undefined }
    const first = await store.idempotent(KEY, order(result))
    const again = await store.idempotent({ ...KEY, request: { count: 2, item: 'tea' } }, order('other'))
    expect(first).toStrictEqual({ result: { at: '1970-01-01T00:00:00.000Z', note: result.note }, replayed: false })
    expect(again).toStrictEqual({ ...first, replayed: true })
    expect(await orders()).toBe(1)
  })

  test('a key belongs to its scope and its request, and a message to its consumer', async (t) => {
    const { store, order, orders } = await newShop(t, driver)
    await store.idempotent(KEY, order(undefined))
    expect(await store.idempotent(KEY, order(1))).toEqual({ result: undefined, replayed: true })
    expect(await store.idempotent({ ...KEY, scope: "o'brien?" }, order(null))).toEqual({
      result: null,
      replayed: false,
    })
    const reused = await store.idempotent({ ...KEY, request: { item: 'gin' } }, order(3)).catch(problemOf)
    expect(reused.status).toBe(422)

    const deliveries = []
    for (const consumer of [KEY.scope, KEY.scope, 'audit'])
      deliveries.push(await store.once({ consumer, id: KEY.key }, order()))
    expect(deliveries.map(({ replayed }) => replayed)).toEqual([false, true, false])
    expect(await orders()).toBe(4)
  })

  test('a raw body is compared by its bytes', async (t) => {
    const { store, order } = await newShop(t, driver)
    const send = (body) => store.idempotent({ ...KEY, request: ['POST /', Buffer.from(body), Infinity] }, order(1))
    await send('a')
    expect([(await send('a')).replayed, (await send('b').catch(problemOf)).status]).toEqual([true, 422])
  })

  test('concurrent duplicates run once', async (t) => {
    const { store, order, orders } = await newShop(t, driver)
    const calls = Array.from({ length: 8 }, (_, index) => store.idempotent(KEY, order(index)))
    const deliveries = Array.from({ length: 8 }, () => store.once({ consumer: 'c', id: 'm' }, order()))
    expect(new Set((await Promise.all(calls)).map(({ result }) => result)).size).toBe(1)
    await Promise.all(deliveries)
    expect(await orders()).toBe(2)
  })

  test('a callback that throws, or whose result cannot be stored, leaves nothing', async (t) => {
    const { store, order, orders } = await newShop(t, driver)
    const boom = () => {
      throw new Error('boom')
    }
    await expect(store.idempotent(KEY, order(boom))).rejects.toThrow('boom')
    await expect(store.once({ consumer: 'c', id: 'm' }, order(boom))).rejects.toThrow('boom')
    await expect(store.idempotent(KEY, order({ total: 1n }))).rejects.toThrow(/result: "total" is a bigint/)
    await expect(store.idempotent(KEY, order('é'.repeat(600_000)))).rejects.toThrow(/limit is 1 MiB/)
    expect(await orders()).toBe(0)
    expect((await store.idempotent(KEY, order(1))).replayed).toBe(false)
    expect((await store.once({ consumer: 'c', id: 'm' }, order())).replayed).toBe(false)
  })

  test('an expired key can be used anew, and expired keys are pruned in batches', async (t) => {
    const database = await driver.newDatabase(t)
    const { store, order, query } = await shop(database)
    await store.idempotent(KEY, order('old'))
    await query('update lameduck_keys set expires_at = 1')
    expect(await store.idempotent({ ...KEY, request: 'new' }, order('new'))).toEqual({ result: 'new', replayed: false })

    const expired = Array.from({ length: 700 }, (_, index) => `('request', 's', '${index}', '', null, 1)`)
    await query(`insert into lameduck_keys values ${expired.join()}`)
    await (await database.open()).store.once({ consumer: 'c', id: 'm' }, () => {})
    expect(await query('select 1 as kept from lameduck_keys')).toHaveLength(202)
    const [{ expires_at }] = await query("select expires_at from lameduck_keys where kind = 'message'")
    expect(Number(expires_at) - Date.now()).toBeGreaterThan(14 * 86_400_000)
  })
})

describe.each(DRIVERS.filter(({ database }) => database === 'postgres'))('a slow first request on $name', (driver) => {
  test('cannot write on after another branch of it has thrown', async (t) => {
    const { store, order, orders } = await newShop(t, driver)
    const failed = deferred()
    let late
    const work = (tx) => {
      late = failed.promise.then(() => order()(tx))
      return Promise.all([late, Promise.reject(new Error('boom'))])
    }
    await expect(store.once({ consumer: 'c', id: 'm' }, work)).rejects.toThrow('boom')
    failed.resolve()
    await expect(late).rejects.toThrow()
    expect(await orders()).toBe(0)
  })

  test("makes another replica's duplicate wait before its callback, for lockTimeout at most", async (t) => {
    const database = await driver.newDatabase(t)
    const { store, order } = await shop(database)
    const replica = await database.open({ lockTimeout: 100 })
    // A replica on another library may claim its key in the other way.
    const other = await connect(driver.name === 'knex' ? 'pg' : 'knex', database.location, { lockTimeout: 100 })
    t.onTestFinished(other.close)
    const duplicate = (on) => on.store.idempotent(KEY, () => expect.unreachable()).catch((error) => error.code)
    const { result } = await store.idempotent(
      KEY,
      order(() => Promise.all([replica, other].map(duplicate))),
    )
    expect(result).toEqual(Array(2).fill('LAMEDUCK_KEY_IN_USE'))
    expect(await duplicate(replica)).toEqual({ result, replayed: true })
  })

  test("leaves the callback's lock_timeout in force for its deferred checks", async (t) => {
    const { store, run, query } = await newShop(t, driver)
    await query(`create function note() returns trigger language plpgsql as
      $$ begin update orders set id = current_setting('lock_timeout'); return null; end $$`)
    await query(
      'create constraint trigger note after insert on orders initially deferred for each row execute function note()',
    )
    await store.idempotent(KEY, async (tx) => {
      await run(tx, "set local lock_timeout = '7s'")
      await run(tx, "insert into orders values ('o')")
    })
    expect(await query('select id from orders')).toEqual([{ id: '7s' }])
  })

  test('makes its duplicate a conflict, and frees the key if its node goes silent', async (t) => {
    const { store, order, orders } = await newShop(t, driver, { lockTimeout: 200, idleTimeout: 1500 })
    const [claimed, wake] = [deferred(), deferred()]
    const silent = store
      .idempotent(
        KEY,
        order(() => claimed.resolve() ?? wake.promise),
      )
      .catch((error) => error)
    await claimed.promise
    expect(await store.idempotent(KEY, order(2)).catch(problemOf)).toMatchObject({
      status: 409,
      headers: { 'retry-after': '1' },
    })

    await expect
      .poll(() => store.idempotent(KEY, order(2)).catch(String), { timeout: 20_000 })
      .toEqual({ result: 2, replayed: false })
    wake.resolve(1)
    expect(await silent).toBeInstanceOf(Error)
    expect(await orders()).toBe(1)
  })
})

describe.concurrent.each(DATABASES)('SIGKILL on $name', (driver) => {
  const CALLS = { idempotent: `idempotent(${JSON.stringify(KEY)}, `, once: "once({ consumer: 'c', id: 'm' }, " }
  const cases = Object.keys(CALLS).flatMap((call) => ['claim', 'write', 'commit'].map((step) => [call, step]))

  test.for(cases)('in %s after the %s, then a retry, leaves one effect', async ([call, step], t) => {
    const database = await driver.newDatabase(t)
    const { store, order, orders } = await shop(database)
    const victim = runSource(
      t,
      `const { store, run } = await (await import('./test/store/connect.js')).connect()
      const after = (step) => step === '${step}' && process.kill(process.pid, 'SIGKILL')
      await store.${CALLS[call]}(tx) => {
        after('claim')
        const written = run(tx, "insert into orders values ('o')")
        return written.then ? written.then(() => after('write')) : after('write')
      })
      after('commit')`,
      { env: database.env },
    )
    t.expect((await victim.exited).signal).toBe('SIGKILL')
    const { replayed } = await store[call](call === 'once' ? { consumer: 'c', id: 'm' } : KEY, order(false))
    t.expect([replayed, await orders()]).toEqual([step === 'commit', 1])
  })
})

describe('bad input', () => {
  const cyclic = {}
  cyclic.self = cyclic

  test.for([
    [{ scope: undefined }, /scope must be a string.*Got undefined/],
    [{ key: '' }, /key must be a string of 1 to 255/],
    [{ key: 'k'.repeat(256) }, /Got 256 characters/],
    [{ key: 'a\0' }, /no NUL/],
    [{ key: '\ud800' }, /broken Unicode/],
    [{ request: { items: new Map() } }, /"items" is of type Map/],
    [{ body: 1 }, /no option "body"/],
    [{ request: cyclic }, /JSON cannot hold the request/],
  ])('number %# is refused before the callback runs', async ([change, message], t) => {
    const { store, order, orders } = await newShop(t, DATABASES[0])
    await expect(store.idempotent({ ...KEY, ...change }, order(1))).rejects.toThrow(message)
    expect(await orders()).toBe(0)
  })

  test('message ids cannot be set to expire while a broker may still redeliver', async (t) => {
    await expect(DATABASES[0].open(t, { messageTtl: '7d' })).rejects.toThrow(/at least 14d/)
  })
})

describe('the Idempotency-Key header', () => {
  test.for([
    ['abc-123', 'abc-123'],
    [' "abc-123" ', 'abc-123'],
    ['"a \\"b\\", c"', 'a "b", c'],
    [{ 'idempotency-key': 'from-node' }, 'from-node'],
    [new Headers({ 'Idempotency-Key': '"from-fetch"' }), 'from-fetch'],
    [`"${'k'.repeat(255)}"`, 'k'.repeat(255)],
  ])('form %# is read', ([header, key]) => {
    expect(idempotencyKey(header)).toBe(key)
  })

  test.for([[undefined], [{}], ['""'], ['"open'], ['a, b'], [['a', 'b']], ['schlüssel'], ['k'.repeat(256)]])(
    'form %# is a 400',
    async ([header]) => {
      expect(await (async () => idempotencyKey(header))().catch(problemOf)).toMatchObject({
        status: 400,
        headers: { 'content-type': 'application/problem+json' },
        body: { status: 400, title: 'Bad Request' },
      })
    },
  )

  test('any other error is not the client’s problem', () => {
    expect(problemOf(new Error('disk full'))).toBeUndefined()
  })
})
