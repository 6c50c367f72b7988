import { describe, test } from 'vitest'
import { JobQueue } from '../../src/store/jobs/queue.js'
import { PostgresDatabase } from '../../src/store/postgres/database.js'
import { fromPool } from '../../src/store/postgres/pg.js'
import { tablesOf } from '../../src/store/schema.js'
import { SqliteDatabase } from '../../src/store/sqlite/database.js'
import { DATABASES } from './drivers.js'
import { enqueue } from './jobs-support.js'

const HOUR_MS = 3_600_000

describe.each(DATABASES)('on $name, when the database is lost right after the write that ends a run', (driver) => {
  /** Claims two jobs, on a database that then answers one more statement and no other. */
  async function claimTwo(t) {
    const { store, notTransaction: handle } = await driver.open(t)
    const isSqlite = driver.database === 'sqlite'
    const db = isSqlite ? new SqliteDatabase(handle, 5000) : new PostgresDatabase(fromPool(handle), 5000, 5000)
    const jobs = new JobQueue(db, tablesOf('lameduck_', isSqlite ? undefined : 'public'), HOUR_MS)
    await enqueue(store, 'mail')
    await enqueue(store, 'mail')
    const claims = await jobs.claim('mail', 2, HOUR_MS)
    const query = db.query.bind(db)
    db.query = (statement) => {
      db.query = () => Promise.reject(new Error('The connection was lost.'))
      return query(statement)
    }
    return { store, jobs, claims }
  }

  test.concurrent('a completion that committed beside a cancelled job is not reported as failed', async (t) => {
    const { store, jobs, claims } = await claimTwo(t)
    const [done, cancelled] = claims
    await store.cancelJob(cancelled.id)
    t.expect(await jobs.complete(claims)).toEqual([cancelled])
    t.expect((await store.job(done.id)).state).toBe('done')
  })

  test.concurrent('a job that is dead is reported as dead, though its stack is not stored', async (t) => {
    const { store, jobs, claims } = await claimTwo(t)
    t.expect(await jobs.fail(claims[0], new Error('no such user'), undefined)).toBe(true)
    t.expect(await store.job(claims[0].id)).toMatchObject({ state: 'dead', error: 'no such user' })
  })
})
