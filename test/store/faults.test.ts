import { once } from 'node:events'
import { createConnection, createServer } from 'node:net'
import { describe, expect, test } from 'vitest'
import { deferred } from '../../src/common/wait.js'
import { startPostgres } from '../support/servers/postgres.js'
import { runSource } from '../support/service.js'
import { connect } from './connect.js'
import { DRIVERS } from './drivers.js'

const LIBRARIES = DRIVERS.filter(({ database, name }) => database === 'postgres' && name !== 'pgbouncer')
const KEY = { scope: 'ada', key: 'k' }
const INSERT = 'insert into orders values (1)'
/** This is PostgreSQL's ReadyForQuery message. */
const READY = 'Z\0\0\0\x05I'

/** Stands between the store and its database. `cutAt` drops the connection that next sends matching text. */
async function startLink(t, location) {
  const url = new URL(location)
  const target = Number(url.port)
  let cut
  let farewell
  const server = createServer((client) => {
    const database = createConnection(target, '127.0.0.1')
    for (const [socket, other] of [
      [client, database],
      [database, client],
    ]) {
      socket
        .setNoDelay()
        .on('error', () => {})
        .on('close', () => other.destroy())
    }
    if (farewell) {
      const last = farewell
      farewell = undefined
      database.on('data', (chunk) =>
        chunk.includes(READY) ? client.end(Buffer.concat([chunk, last])) : client.write(chunk),
      )
    } else database.pipe(client)
    client.on('data', (chunk) => {
      if (!cut?.pattern.test(chunk.toString('latin1'))) return database.write(chunk)
      const { delivered } = cut
      cut = undefined
      if (!delivered) return client.destroy()
      database
        .unpipe(client)
        .once('data', () => client.destroy())
        .resume()
        .write(chunk)
    })
  }).listen(0, '127.0.0.1')
  await once(server, 'listening')
  t.onTestFinished(() => void server.close())
  url.port = server.address().port
  function endNextAtOnce() {
    const fields = 'SFATAL\0C57P01\0Mterminating connection\0\0'
    farewell = Buffer.concat([Buffer.from([69, 0, 0, 0, fields.length + 4]), Buffer.from(fields)])
  }
  return {
    url: url.href,
    endNextAtOnce,
    cutAt: (pattern, { delivered = false } = {}) => (cut = { pattern, delivered }),
  }
}

// An error event that nothing hears fails the whole run, as it would crash a service.
describe.each(LIBRARIES)('$name', (driver) => {
  async function shop(t, options?) {
    const database = await driver.newDatabase(t)
    const { query } = await database.open()
    await query('create table orders (id integer)')
    const link = await startLink(t, database.location)
    const { store, run, close } = await connect(driver.connector, link.url, options)
    t.onTestFinished(close)
    const order = (then = () => {}) => store.idempotent(KEY, (tx) => run(tx, INSERT).then(() => then(tx)))
    return { ...link, run, order, orders: async () => (await query('select 1 from orders')).length }
  }

  test('a connection that is lost at any step gives an error, and uses up none of the pool', async (t) => {
    const { cutAt, order, orders } = await shop(t)
    const moreThanThePool = Array(11).fill(/begin|start transaction/i)
    for (const step of [...moreThanThePool, /lock_timeout|keys_find/, /lameduck_keys/, /into orders/, /\bcommit\b/i]) {
      cutAt(step)
      await expect(order(), String(step)).rejects.toThrow(/connection|Failed query/i)
    }
    expect(await orders()).toBe(0)
    expect(await order()).toMatchObject({ replayed: false })
    expect(await orders()).toBe(1)
  })

  test('a connection that the server ends as it opens is replaced', async (t) => {
    const { cutAt, endNextAtOnce, order, orders } = await shop(t)
    cutAt(/begin|start transaction/i)
    await expect(order()).rejects.toThrow()
    endNextAtOnce()
    await expect.poll(() => order().catch(String), { timeout: 20_000 }).toMatchObject({ replayed: false })
    expect(await orders()).toBe(1)
  })

  test('if the answer to COMMIT is lost the call fails, and a retry replays it', async (t) => {
    const { cutAt, order, orders } = await shop(t)
    cutAt(/\bcommit\b/i, { delivered: true })
    await expect(order()).rejects.toThrow(/connection/i)
    expect(await order()).toMatchObject({ replayed: true })
    expect(await orders()).toBe(1)
  })

  test('a transaction that goes silent loses its key after idleTimeout, and is not acknowledged', async (t) => {
    const { order, orders } = await shop(t, { idleTimeout: 500 })
    const claimed = deferred()
    const first = order(() => claimed.resolve() ?? new Promise(() => {}))
    const waiting = claimed.promise.then(() => order())
    await expect(first).rejects.toThrow(/idle-in-transaction|connection/i)
    expect([(await waiting).replayed, await orders()]).toEqual([false, 1])
  })
})

test.skipIf(LIBRARIES.length === 0).for([
  ['restart', false],
  ['crash', true],
])('through a database %s, every acknowledged write is kept, and workers and relays carry on', async ([, crash], t) => {
  const server = await startPostgres()
  t.onTestFinished(() => server.stop())
  const source = `
    const life = (await import('lameduck')).createLifecycle()
    const { store } = await (await import('./test/store/connect.js')).connect(undefined, undefined, { prefix: process.env.STORE_DRIVER })
    life.add(store.relay(({ payload }) => console.log('sent', payload)))
    life.add(store.worker('ship', ({ input }) => console.log('shipped', input), { lease: '1s' }))
    await life.start()
    for await (const n of (await import('node:readline')).createInterface(process.stdin)) {
      await store
        .transaction(async (tx) => {
          await store.enqueue(tx, 'ship', n)
          await store.publish(tx, { topic: 'orders', payload: n })
          if (n !== 'interrupted') return
          console.log('inside')
          await new Promise((resolve) => process.once('SIGUSR2', resolve))
        })
        .then(() => console.log('acknowledged', n), () => console.log('failed', n))
    }`
  const services = LIBRARIES.map(({ connector }) =>
    runSource(t, source, { env: { STORE_DRIVER: connector, STORE_LOCATION: server.url } }),
  )
  const printed = (line) => Promise.all(services.map((service) => service.line(line)))
  function order(name, expected) {
    for (const { child } of services) child.stdin.write(`${name}\n`)
    return printed(expected)
  }

  await order('before', 'acknowledged before')
  await order('interrupted', 'inside')
  await server.restart(
    async () => {
      await printed(/"level":"warn".* cannot (receive|use the outbox)/)
      for (const { child } of services) child.kill('SIGUSR2')
      await printed('failed interrupted')
      await order('during', 'failed during')
    },
    { crash },
  )
  // While postgres.js waits to connect again, it fails each query at once, even if the server is back.
  await printed(/has recovered/)
  await order('after', 'acknowledged after')
  for (const line of ['sent before', 'shipped before', 'sent after', 'shipped after']) await printed(line)
  expect(
    services.flatMap(({ lines }) => lines.filter((line) => /^(sent|shipped) (interrupted|during)/.test(line))),
  ).toEqual([])
})

describe.each(DRIVERS.filter(({ database }) => database === 'sqlite'))('$name', (driver) => {
  const LARGE = 'x'.repeat(200_000)

  async function onFullDisk(t) {
    const connection = await driver.open(t)
    const { query } = connection
    await query('create table orders (id integer, note text)')
    const [{ page_count }] = await query('pragma page_count')
    await query(`pragma max_page_count = ${page_count}`)
    const rows = () =>
      query('select 1 from orders union all select 1 from lameduck_keys union all select 1 from lameduck_jobs')
    return { ...connection, rows, freeSpace: () => query('pragma max_page_count = 100000') }
  }

  test('a full disk fails the whole transaction, and the store works again once there is room', async (t) => {
    const { store, run, rows, freeSpace } = await onFullDisk(t)
    const order = () =>
      store.idempotent(KEY, (tx) => {
        run(tx, "insert into orders values (1, '')")
        return LARGE
      })
    const enqueue = () => store.transaction((tx) => store.enqueue(tx, 'ship', LARGE))
    await expect(order()).rejects.toThrow('disk is full')
    await expect(enqueue()).rejects.toThrow('disk is full')
    expect(await rows()).toEqual([])
    await freeSpace()
    expect(await order()).toEqual({ result: LARGE, replayed: false })
    expect(await store.job(await enqueue())).toMatchObject({ input: LARGE })
  })

  test('a full disk that the callback swallows is not acknowledged', async (t) => {
    const { store, run, rows } = await onFullDisk(t)
    const order = store.idempotent(KEY, (tx) => {
      expect(() => run(tx, `insert into orders values (1, '${LARGE}')`)).toThrow('disk is full')
      return 'placed'
    })
    await expect(order).rejects.toMatchObject({ code: 'LAMEDUCK_ROLLED_BACK' })
    expect(await rows()).toEqual([])
  })

  test('a full disk fails a statement that returns rows too', async (t) => {
    const { store, rows, freeSpace } = await onFullDisk(t)
    const handle = (n) => store.once({ consumer: 'mailer', id: String(n).padEnd(255, '.') }, () => {})
    const outcomes = await Promise.allSettled(Array.from({ length: 30 }, (_, n) => handle(n)))
    const acknowledged = outcomes.filter(({ status }) => status === 'fulfilled')
    expect(acknowledged.map(({ value }) => value.replayed)).not.toContain(true)
    expect(outcomes.at(-1).reason.message).toContain('disk is full')
    expect(await rows()).toHaveLength(acknowledged.length)
    await freeSpace()
    expect(await handle(29)).toEqual({ replayed: false })
  })

  test('a handle that has been closed gives an error', async (t) => {
    const { store, close } = await driver.open(t)
    await close()
    await expect(store.transaction(() => {})).rejects.toThrow(/not open|closed/)
  })
})
