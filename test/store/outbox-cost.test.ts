import { test } from 'vitest'
import { OutboxBacklog } from '../../src/store/outbox/backlog.js'
import { POSTGRES } from '../../src/store/postgres/dialect.js'
import { tablesOf } from '../../src/store/schema.js'
import { DATABASES } from './drivers.js'

const CROWDS = {
  'behind a parked message': "'big', CASE n WHEN 1 THEN 'parked' ELSE 'held' END, NULL",
  'on one key that is moving': "'big', CASE n WHEN 1 THEN 'next' ELSE 'held' END, CASE n WHEN 1 THEN 0 END",
  'on a dead topic': "'key' || n, 'failing', n",
  'that are ready': "'key' || n, 'ready', NULL",
}
const driver = DATABASES.find(({ database }) => database === 'postgres')

test.runIf(driver).for(Object.keys(CROWDS))("a poll's cost is flat at ten times the messages %s", async (crowd, t) => {
  const { query, notTransaction: pool } = await driver.open(t)
  async function pagesRead(count) {
    await query(`truncate lameduck_outbox; set local session_replication_role = replica;
      insert into lameduck_outbox (id, topic, key, state, retry_at)
      select n, 'crowd', ${CROWDS[crowd]}::bigint from generate_series(1, ${count}) n;
      insert into lameduck_outbox (id, topic, key) select n, 'other', n from generate_series(1, 50) n;
      analyze lameduck_outbox`)
    let pages = 0
    async function explained(statement) {
      const text = statement.text((position) => `$${position}`)
      const { rows } = await pool.query(`explain (analyze, buffers, format json) ${text}`, statement.values)
      const [{ Plan, JIT }] = rows[0]['QUERY PLAN']
      t.expect(JIT).toBeUndefined()
      pages += Plan['Shared Hit Blocks'] + Plan['Shared Read Blocks']
      return (await pool.query(text, statement.values)).rows
    }
    const backlog = new OutboxBacklog({ dialect: POSTGRES, query: explained }, tablesOf('lameduck_'))
    const entries = await backlog.next({ count: 50, retries: 10, taken: [], clogged: [], resting: [] })
    t.expect(entries.length).toBeGreaterThanOrEqual(50)
    return pages
  }
  const few = await pagesRead(5000)
  t.expect(await pagesRead(50_000)).toBeLessThan(few * 2)
})
