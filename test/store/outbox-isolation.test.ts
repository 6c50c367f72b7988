import { describe, test } from 'vitest'
import { deferred } from '../../src/common/wait.js'
import { DATABASES } from './drivers.js'
import { byKey, eventually, messageNamed, names, publish, startRelay, untilEmpty } from './outbox.js'

const never = () => new Promise(() => {})
const onTopic = (topic, count) => Array.from({ length: count }, (_, n) => ({ topic, key: `${topic}${n}`, payload: n }))
function refuseA0({ payload }) {
  if (payload === 'a0') throw new Error('bad request')
}

describe.concurrent.for(DATABASES)('one bad part of the outbox on $name', (driver) => {
  test('a hung send delays no other key', async (t) => {
    const db = await driver.open(t)
    await publish(db.store, ['a0', 'a1'])
    const { sent, tried } = await startRelay(t, db.store, ({ key }) => key === 'a' && never(), { timeout: '1h' })
    await eventually(() => t.expect(tried).toHaveLength(1))
    await publish(db.store, ['a2', 'b0'])
    await eventually(() => t.expect(sent).toEqual(['b0']))
    t.expect(tried).toHaveLength(2)
  })

  test('more hung sends than there are slots delay no other key of their topic', async (t) => {
    const db = await driver.open(t)
    await publish(db.store, [...onTopic('test', 120), 'b0', 'b1'])
    const { sent, tried } = await startRelay(t, db.store, ({ key }) => key !== 'b' && never(), { timeout: '1h' })
    await eventually(() => t.expect(sent).toEqual(['b0', 'b1']))
    t.expect(tried).toHaveLength(122)
  })

  test("hung retries do not hold up another key's retry, on a topic that works", async (t) => {
    const db = await driver.open(t)
    await publish(db.store, [...onTopic('test', 40), 'b0'])
    await db.query("update lameduck_outbox set state = 'failing', retry_at = seq")
    const { sent } = await startRelay(t, db.store, ({ key }) => key.length > 1 && never(), { timeout: '1h' })
    await eventually(async () => {
      await publish(db.store, ['c0'])
      t.expect(sent).toContain('b0')
    })
  })

  test('a topic that hangs keeps to its own slots', async (t) => {
    const db = await driver.open(t)
    await publish(db.store, [...onTopic('hung', 300), 'b0'])
    const options = { timeout: '1h', concurrency: 3 }
    const { sent, tried } = await startRelay(t, db.store, ({ topic }) => topic === 'hung' && never(), options)
    await eventually(() => t.expect(sent).toEqual(['b0']))
    t.expect(tried).toHaveLength(4)
  })

  test("a dead topic's retries are paced, and hold up neither another topic's first try nor its retry", async (t) => {
    const db = await driver.open(t)
    await publish(db.store, [...onTopic('dead', 1000), 'b0'])
    const failsOnce = new Set(['b0'])
    const send = ({ topic, payload }) =>
      (topic === 'dead' || failsOnce.delete(payload)) && Promise.reject(new Error('no'))
    const { sent, tried } = await startRelay(t, db.store, send)
    await eventually(() => t.expect(sent).toEqual(['b0']))
    t.expect(tried.length).toBeLessThan(1400)
  })

  test("a topic that is full of hung sends holds up no other topic's retry", async (t) => {
    const db = await driver.open(t)
    await publish(db.store, onTopic('hung', 1))
    const failsOnce = new Set(['b0'])
    const send = ({ topic, payload }) =>
      topic === 'hung' ? never() : failsOnce.delete(payload) && Promise.reject(new Error('no'))
    const { sent } = await startRelay(t, db.store, send, { timeout: '1h', concurrency: 1 })
    await publish(db.store, ['b0'])
    await eventually(() => t.expect(sent).toEqual(['b0']))
  })

  test('more messages behind a parked one than a poll can read let later keys pass', async (t) => {
    const db = await driver.open(t)
    await publish(db.store, ['a0'])
    await db.query("update lameduck_outbox set state = 'parked'")
    await db.query(`insert into lameduck_outbox (id, topic, key)
      with recursive numbers (n) as (select 1 union all select n + 1 from numbers where n < 1100)
      select n, 'test', 'a' from numbers`)
    await publish(db.store, ['b0'])
    const { sent } = await startRelay(t, db.store)
    await eventually(() => t.expect(sent).toEqual(['b0']))
  })

  test('a long backlog on one key lets later keys pass, and stays in order', async (t) => {
    const db = await driver.open(t)
    const backlog = names('a', 1500)
    await publish(db.store, [...backlog, 'b0'])
    const passed = deferred()
    const send = ({ key }) => (key === 'a' ? passed.promise : passed.resolve())
    const { sent } = await startRelay(t, db.store, send, { timeout: '1h' })
    await untilEmpty(t, db)
    t.expect(byKey(sent)).toEqual([...backlog, 'b0'])
  })

  test('a message that keeps failing is logged, listed and can be discarded', async (t) => {
    const db = await driver.open(t)
    const [id] = await publish(db.store, ['a0', 'a1'])
    const { sent, logs } = await startRelay(t, db.store, refuseA0)
    await eventually(() => t.expect(logs.join()).toContain(id))
    t.expect(await db.store.failingMessages()).toEqual([
      {
        id,
        ...messageNamed('a0'),
        error: 'bad request',
        attempts: t.expect.any(Number),
        failedAt: t.expect.any(Date),
        stack: t.expect.stringContaining('refuseA0'),
      },
    ])
    t.expect(await db.store.discardMessage(id)).toBe(true)
    await untilEmpty(t, db)
    t.expect([sent, await db.query('select seq from lameduck_outbox_errors')]).toEqual([['a1'], []])
  })

  test('a message that is discarded during a send stays discarded when that fails', async (t) => {
    const db = await driver.open(t)
    const [id] = await publish(db.store, ['a0', 'a1'])
    await db.query(`update lameduck_outbox set state = 'failing', retry_at = 0 where id = '${id}'`)
    const send = (message) => db.store.discardMessage(message.id).then(() => refuseA0(message))
    const { tried } = await startRelay(t, db.store, send)
    await untilEmpty(t, db)
    t.expect(tried.map(({ payload }) => payload)).toEqual(['a0', 'a1'])
  })

  test("an error is deleted once its message is gone, whoever deleted that, and a live message's stays", async (t) => {
    const db = await driver.open(t)
    await publish(db.store, Array(503).fill({ topic: 'test' }))
    await db.query("update lameduck_outbox set state = 'parked'")
    await db.query('insert into lameduck_outbox_errors (seq, failed_at) select seq, 0 from lameduck_outbox')
    const seqsIn = (table) => db.query(`select seq from ${table} order by seq`)
    const seqs = await seqsIn('lameduck_outbox')
    await db.query(`delete from lameduck_outbox where seq = ${seqs.at(-1).seq}`)
    await startRelay(t, db.store)
    await eventually(async () => t.expect(await seqsIn('lameduck_outbox_errors')).toEqual(seqs.slice(0, -1)))
    await db.query(`delete from lameduck_outbox where seq = ${seqs[0].seq}`)
    await eventually(async () => t.expect(await seqsIn('lameduck_outbox_errors')).toEqual(seqs.slice(1, -1)))
  })

  test('a key goes on after its parked message is deleted by hand', async (t) => {
    const db = await driver.open(t)
    const [id] = await publish(db.store, ['a0', 'a1'])
    const { sent } = await startRelay(t, db.store, refuseA0, { isPermanent: () => true })
    await eventually(async () => {
      t.expect(await db.query("select seq from lameduck_outbox where state = 'held'")).toHaveLength(1)
    })
    await db.query(`delete from lameduck_outbox where id = '${id}'`)
    await eventually(() => t.expect(sent).toEqual(['a1']))
  })
})
