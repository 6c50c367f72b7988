import { test } from 'vitest'
import { DATABASES } from './drivers.js'
import { eventually, names, publish, spawnRelay, startRelay, untilEmpty } from './outbox.js'

/** Each test waits for a real lease to run out, so the databases wait together. */
function onEachDatabase(title, scenario) {
  test.concurrent(title, async (t) => {
    async function play(driver) {
      const database = await driver.newDatabase(t)
      await scenario(t, database, await database.open())
    }
    await Promise.all(DATABASES.map(play))
  })
}

onEachDatabase("a standby takes over a killed relay's messages, whose lease is under 15 s", async (t, database, db) => {
  await publish(db.store, names('a', 3))
  await spawnRelay(t, database, { AT: 'sending a1' }).exited
  const until = Number((await db.query('select until from lameduck_relay'))[0].until)
  t.expect(until - Date.now()).toBeLessThan(14_000)

  let firstSend
  const { sent } = await startRelay(t, db.store, () => {
    firstSend ??= Date.now()
  })
  await untilEmpty(t, db)
  t.expect(sent).toEqual(names('a', 3))
  t.expect(firstSend).toBeGreaterThanOrEqual(until)
})

onEachDatabase('a paused relay that wakes ends its open send, and drops the rest', async (t, database, db) => {
  await publish(db.store, names('a', 3))
  const paused = spawnRelay(t, database, { AT: 'sending a0', SIGNAL: 'SIGSTOP' })
  await paused.line('at sending a0')
  const standby = await startRelay(t, db.store)
  await untilEmpty(t, db)
  await standby.life.shutdown()

  await publish(db.store, ['a3'])
  paused.child.kill('SIGCONT')
  await paused.line(/^sent a3/)
  t.expect([standby.sent, paused.sent()]).toEqual([names('a', 3), ['a0', 'a3']])
})

onEachDatabase('a relay keeps the lead through a send that outlasts its first lease', async (t, _database, db) => {
  await publish(db.store, ['a0'])
  const leaseEnd = async () => Number((await db.query('select until from lameduck_relay'))[0].until)
  async function send() {
    const first = await leaseEnd()
    await eventually(() => t.expect(Date.now()).toBeGreaterThan(first + 1000))
  }
  const leader = await startRelay(t, db.store, send, { timeout: '1m' })
  await eventually(() => t.expect(leader.tried).toHaveLength(1))
  const standby = await startRelay(t, db.store)
  await untilEmpty(t, db)
  t.expect([leader.sent, standby.sent]).toEqual([['a0'], []])
})
