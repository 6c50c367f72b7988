import { setImmediate as nextTurn } from 'node:timers/promises'
import fc from 'fast-check'
import { expect, test } from 'vitest'
import { OutboxBacklog } from '../../src/store/outbox/backlog.js'
import { RelayLead } from '../../src/store/outbox/relay-lead.js'
import { OutboxSender } from '../../src/store/outbox/sender.js'
import { PostgresDatabase } from '../../src/store/postgres/database.js'
import { fromPool } from '../../src/store/postgres/pg.js'
import { tablesOf } from '../../src/store/schema.js'
import { SqliteDatabase } from '../../src/store/sqlite/database.js'
import { DATABASES } from './drivers.js'
import { countLeft, expireLead, publish } from './outbox.js'

/**
 * Two relays, whose steps interleave in any order. One that has lost the lead is not told, and sends on. The model is
 * `owed`: for each key, the messages that were neither delivered nor discarded, in order.
 */
class World {
  owed = { a: [], b: [] }
  published = 0
  early = []

  constructor(db, outbox) {
    this.db = db
    this.outbox = outbox
    this.relays = [this.newRelay(), this.newRelay()]
  }

  async publish(key) {
    const name = key + this.published++
    await publish(this.db.store, [name])
    this.owed[key].push(name)
  }

  /** Answers some of the relay's open sends. Nothing is recorded yet. */
  async send(index, outcomes = []) {
    const { open } = this.relays[index]
    for (const outcome of outcomes) {
      const { key, payload, resolve, reject } = open.shift() ?? {}
      if (!key) return
      if (outcome === 'taken' || outcome === 'unconfirmed') this.settle(key, payload)
      if (outcome === 'taken') resolve()
      else reject(new Error(outcome))
      await nextTurn()
    }
  }

  newRelay() {
    const relay = { lead: new RelayLead(this.outbox), open: [] }
    relay.sender = new OutboxSender({
      send: ({ key, payload }) => {
        if (this.owed[key].indexOf(payload) > 0) this.early.push(payload)
        return new Promise((resolve, reject) => relay.open.push({ key, payload, resolve, reject }))
      },
      concurrency: 2,
      maxHungSends: 0,
      timeout: 60_000,
      isPermanent: ({ message }) => message === 'refused',
      mayContinue: () => true,
      onRoom() {},
    })
    return relay
  }

  /** One pass: records the answers so far, and starts on more rows. Resolves to whether anything is left to do. */
  async read(index, answersMeanwhile = []) {
    const relay = this.relays[index]
    const { lead, sender } = relay
    await lead.refresh({ now: true })
    if (lead.term !== relay.term) {
      sender.abandon()
      sender.collect()
      relay.term = lead.term
    }
    if (!lead.term) return false
    if (!(await this.outbox.record(lead.term, sender.collect()))) return lead.endTerm()
    const taken = sender.unsent().map(({ seq }) => seq)
    const entries = await this.outbox.next({ count: 2, retries: 2, taken, clogged: [], resting: [] })
    await this.send(index, answersMeanwhile)
    return sender.take(entries, entries.length >= 2) || sender.isSending
  }

  async record(index, outcomes) {
    await this.read(index)
    await this.send(index, outcomes)
  }

  /** The lease runs out, and this relay is the first to ask, whether or not it is in a pass. */
  async seize(index) {
    const { lead } = this.relays[index]
    await expireLead(this.db)
    await lead.refresh({ now: true })
    if (!lead.term) await lead.refresh({ now: true })
  }

  crash(index) {
    this.relays[index] = this.newRelay()
  }

  wait() {
    return this.db.query('update lameduck_outbox set retry_at = 0 where retry_at is not null')
  }

  async unpark(method) {
    for (const { id, key, payload } of await this.db.store.parkedMessages()) {
      expect(await this.db.store[method](id)).toBe(true)
      if (method === 'discardMessage') this.settle(key, payload)
    }
  }

  settle(key, name) {
    this.owed[key] = this.owed[key].filter((other) => other !== name)
  }

  async drain() {
    await this.seize(0)
    await this.read(0)
    for (let passes = 0; passes < 200; passes++) {
      await this.wait()
      if (!(await this.read(0))) break
      await this.send(0, Array(9).fill('taken'))
    }
    expect(this.early).toEqual([])
  }
}

const relay = fc.constantFrom(0, 1)
const outcomes = fc.array(fc.constantFrom('taken', 'down', 'unconfirmed', 'refused'), { maxLength: 2 })
const step = (weight, name, ...args) => ({ weight, arbitrary: fc.tuple(fc.constant(name), ...args) })
const steps = fc.array(
  fc.oneof(
    step(6, 'publish', fc.constantFrom('a', 'b')),
    step(6, 'read', relay, outcomes),
    step(2, 'send', relay, outcomes),
    step(8, 'record', relay, outcomes),
    step(6, 'seize', relay),
    step(1, 'crash', relay),
    step(2, 'wait'),
    step(2, 'unpark', fc.constantFrom('retryMessage', 'discardMessage')),
  ),
  { maxLength: 60, size: 'max' },
)

/** Relay 0 reads a1 as blocked, loses the lead while the block is lifted, and wins it back before it records. */
const REGAINED_LEAD = [
  ['publish', 'a'],
  ['record', 0, ['refused']],
  ['publish', 'a'],
  ['read', 0],
  ['unpark', 'retryMessage'],
  ['seize', 1],
  ['record', 1, ['taken']],
  ['read', 1],
  ['seize', 0],
  ['record', 0, []],
]

/** a0 fails while a2 and a3 are being read, which leaves a1 neither in the sender nor in that read. */
const FAILURE_DURING_A_READ = [...Array(4).fill(['publish', 'a']), ['read', 0], ['read', 0, ['down']], ['read', 0]]

test.concurrent.for(DATABASES)(
  'on $name, no failure, parking or change of lead loses a message, strands one or sends one early',
  async (driver, t) => {
    const db = await driver.open(t)
    const handle = db.notTransaction
    const database =
      driver.database === 'sqlite'
        ? new SqliteDatabase(handle, 5000)
        : new PostgresDatabase(fromPool(handle), 5000, 10_000)
    const outbox = new OutboxBacklog(database, tablesOf('lameduck_'))

    async function holds(script) {
      await db.query('delete from lameduck_outbox')
      await expireLead(db)
      const world = new World(db, outbox)
      for (const [name, ...args] of script) await world[name](...args)

      await world.drain()
      const blocked = (await db.store.parkedMessages()).map(({ key }) => key)
      for (const [key, owed] of Object.entries(world.owed)) if (owed.length > 0) t.expect(blocked).toContain(key)
      await world.unpark('retryMessage')
      await world.drain()
      t.expect([world.owed, await countLeft(db)]).toEqual([{ a: [], b: [] }, 0])
    }
    await fc.assert(fc.asyncProperty(steps, holds), {
      seed: 6,
      numRuns: 60,
      examples: [[REGAINED_LEAD], [FAILURE_DURING_A_READ]],
    })
  },
)
