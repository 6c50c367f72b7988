import { setTimeout as sleep } from 'node:timers/promises'
import { connect } from 'amqplib'
import pg from 'pg'

const QUEUE = 'order.placed'
const PATIENCE = 45_000
const EARLIER = 'earlier'

/** Reads what the service has done. Each look has its own connection, since the servers restart. */
export function watchEffects(databaseUrl, brokerUrl, signal) {
  async function query(sql) {
    const client = new pg.Client(databaseUrl)
    await client.connect()
    return (await client.query(sql).finally(() => client.end())).rows
  }

  const count = async (rows) => Number((await query(`select count(*) from ${rows}`))[0].count)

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

  /** Resolves to false if it gave up. */
  async function until(condition) {
    for (const deadline = performance.now() + PATIENCE; performance.now() < deadline; ) {
      if (await condition()) return true
      await sleep(250, undefined, { signal })
    }
    return false
  }

  return {
    waiting,
    untilNoneWaits: () => until(async () => (await waiting()) === 0),

    /** They give each export enough pages to be interrupted between two, and have no mails. */
    addEarlierOrders: (orders) =>
      query(`insert into orders (reference, item) select '${EARLIER}', 'tea' from generate_series(1, ${orders})`),

    async mailsInNextSecond() {
      const before = await count('mails')
      await sleep(1000)
      return (await count('mails')) - before
    },

    /**
     * Waits for the mails and exports that are owed now, and for one later mail, which shows that a relay leads again.
     * Fresh replicas would hide that these never recovered.
     */
    async untilCaughtUp(after) {
      const orders = await count(`orders where reference <> '${EARLIER}'`)
      const [{ newest }] = await query('select max(id) as newest from lameduck_jobs')
      const unfinished = `lameduck_jobs where id <= '${newest}' and state in ('waiting', 'running')`
      if (await until(async () => (await count('mails')) > orders && (await count(unfinished)) === 0)) return
      throw new Error(`The replicas did not catch up with their mails and exports after ${after}.`)
    },

    async tally(table, references) {
      const rows = await query(`select reference from ${table} where reference <> '${EARLIER}'`)
      return compare(
        references,
        rows.map(({ reference }) => reference),
      )
    },

    async tallyExports(ids) {
      return compare(
        ids,
        (await query("select id from lameduck_jobs where state = 'done'")).map(({ id }) => id),
      )
    },

    /** Each export must hold the orders up to the last one at its start. */
    async tallyExportLines() {
      const [{ owed, found, total }] = await query(`
        select count(owed.id)::integer as owed, count(owed.id + copies)::integer as found, coalesce(sum(copies), 0)::integer as total
        from (select job.id as export_id, orders.id from lameduck_jobs job
          join orders on orders.id <= (job.input::json ->> 'last')::integer) owed
        full join (select export_id, order_id as id, count(*) as copies from export_lines group by 1, 2) lines
          using (export_id, id)`)
      return { lost: owed - found, doubled: total - found, 'in all': total }
    },
  }
}

function compare(wanted, written) {
  const distinct = new Set(written)
  const found = wanted.filter((each) => distinct.has(each)).length
  return { lost: wanted.length - found, doubled: written.length - found, 'in all': written.length }
}
