import { setTimeout as sleep } from 'node:timers/promises'
import { connect } from 'amqplib'
import pg from 'pg'
import { sum } from '../support/statistics.js'

const QUEUE = 'order.placed'
const PATIENCE = 45_000

/** Reads what the service has done, and writes nothing. Each look has its own connection, since the servers restart. */
export function watchEffects(databaseUrl, brokerUrl, signal) {
  async function query(sql) {
    const client = new pg.Client(databaseUrl)
    await client.connect()
    return (await client.query(sql).finally(() => client.end())).rows
  }

  const count = async (table) => Number((await query(`select count(*) from ${table}`))[0].count)

  /** Events that wait in the outbox or in the queue. */
  async function waiting() {
    const unsent = await count('lameduck_outbox')
    const connection = await connect(brokerUrl, { noDelay: true })
    try {
      return unsent + (await (await connection.createChannel()).checkQueue(QUEUE)).messageCount
    } finally {
      await connection.close()
    }
  }

  /** Gives up in silence, so that what never came is counted as lost. */
  async function until(condition) {
    const deadline = performance.now() + PATIENCE
    while (!(await condition()) && performance.now() < deadline) await sleep(250, undefined, { signal })
  }

  return {
    count,
    waiting,
    async untilMailsCatchUp() {
      const orders = await count('orders')
      const caughtUp = async () => (await count('mails')) >= orders
      await until(caughtUp)
      // Fresh replicas would clear the backlog, and hide that these never recovered.
      if (!(await caughtUp())) throw new Error('The replicas did not resume their mails after the database came back.')
    },
    untilNoneWaits: () => until(async () => (await waiting()) === 0),
    async tally(table, references) {
      const rows = await query(`select reference, count(*)::integer as copies from ${table} group by reference`)
      const found = new Set(rows.map(({ reference }) => reference))
      const lost = references.filter((reference) => !found.has(reference)).length
      const total = sum(rows.map(({ copies }) => copies))
      return { lost, doubled: total - (references.length - lost), 'in all': total }
    },
  }
}
