import fc from 'fast-check'
import { expect, test } from 'vitest'
import { Checkpoints } from '../../src/store/jobs/checkpoints.js'
import { JobQueue } from '../../src/store/jobs/queue.js'
import { PostgresDatabase } from '../../src/store/postgres/database.js'
import { fromPool } from '../../src/store/postgres/pg.js'
import { tablesOf } from '../../src/store/schema.js'
import { SqliteDatabase } from '../../src/store/sqlite/database.js'
import { DATABASES } from './drivers.js'
import { enqueue } from './jobs-support.js'

/** The model's clock moves in hours, beside which real time and a crash's backoff are too short to count. */
const HOUR = 3_600_000
const LEASE = 1.5 * HOUR

class Model {
  jobs = new Map()
  /** Every claim that was ever given, stale ones included. */
  claims = []
  written = []

  /** Applies `change` if the claim is the job's present one, and says whether it is. */
  ifOwner(claim, change) {
    const job = this.jobs.get(claim.id)
    const owns = job.state === 'running' && job.token === claim.token
    if (owns) Object.assign(job, change(job))
    return owns
  }
}

const ACTIONS = {
  async pass(model, { query }) {
    await query(`update lameduck_jobs set due_at = due_at - ${HOUR}`)
    for (const job of model.jobs.values()) job.dueIn -= HOUR
  },
  async claim(model, { jobs }) {
    const due = [...model.jobs.values()].filter(({ dueIn }) => dueIn <= 0)
    for (const job of due) {
      Object.assign(job, { state: 'running', token: job.token + 1, attempts: job.attempts + 1, dueIn: LEASE })
    }
    const claims = await jobs.claim('export', 10, LEASE)
    const owners = (list) => Object.fromEntries(list.map(({ id, token, attempts }) => [id, [token, attempts]]))
    expect(owners(claims)).toEqual(owners(due))
    model.claims.push(...claims)
  },
  async renew(model, { jobs }, claims) {
    const lost = claims.filter((claim) => !model.ifOwner(claim, () => ({ dueIn: LEASE })))
    expect(await jobs.renew(claims, LEASE)).toEqual(lost)
  },
  async complete(model, { jobs }, claims) {
    for (const claim of claims) claim.result = String(claim.token)
    const lost = claims.filter(
      (claim) => !model.ifOwner(claim, () => ({ state: 'done', result: claim.token, dueIn: Infinity })),
    )
    expect(await jobs.complete(claims)).toEqual(lost)
  },
  async release(model, { jobs }, claims) {
    for (const claim of claims)
      model.ifOwner(claim, (job) => ({ state: 'waiting', attempts: job.attempts - 1, dueIn: 0 }))
    await jobs.release(claims)
  },
  async fail(model, { jobs }, [claim]) {
    const owns = model.ifOwner(claim, () => ({ state: 'waiting', dueIn: HOUR / 2 }))
    expect(await jobs.fail(claim, 'boom', HOUR / 2)).toBe(owns)
  },
  async bury(model, { jobs }, [claim]) {
    const owns = model.ifOwner(claim, () => ({ state: 'dead', dueIn: Infinity }))
    expect(await jobs.fail(claim, 'boom', undefined)).toBe(owns)
  },
  async retry(model, { store }, [{ id }]) {
    const job = model.jobs.get(id)
    expect(await store.retryJob(id)).toBe(job.state === 'dead')
    if (job.state === 'dead') Object.assign(job, { state: 'waiting', attempts: 0, dueIn: 0 })
  },
  async checkpoint(model, { checkpoints, run, query }, [claim]) {
    const step = model.written.length
    const save = (tx) => run(tx, `insert into steps values (${step})`)
    const saving = checkpoints.save(claim, String(step), LEASE, save, () => new Error('lost'))
    if (model.ifOwner(claim, () => ({ progress: step, attempts: 1, dueIn: LEASE }))) {
      await saving
      model.written.push({ step })
    } else await expect(saving).rejects.toThrow('lost')
    expect(await query('select step from steps order by step')).toEqual(model.written)
  },
}

const names = [...Object.keys(ACTIONS), 'pass', 'pass', 'pass', 'claim', 'claim', 'claim', 'checkpoint']
const command = fc.tuple(fc.constantFrom(...names), fc.uniqueArray(fc.nat(5), { minLength: 1, maxLength: 3 }))

test.for(DATABASES)(
  'on $name, only the present owner changes a job, and a live lease is never taken',
  async (driver, t) => {
    const connection = await driver.open(t)
    const { store, query, notTransaction: handle } = connection
    const db =
      driver.database === 'sqlite'
        ? new SqliteDatabase(handle, 5000)
        : new PostgresDatabase(fromPool(handle), 5000, 5000)
    const tables = tablesOf('lameduck_', driver.database === 'postgres' ? 'public' : undefined)
    const real = { ...connection, jobs: new JobQueue(db, tables, HOUR), checkpoints: new Checkpoints(db, tables) }
    await query('create table steps (step integer)')

    async function agrees(commands) {
      await query('delete from lameduck_jobs; delete from steps')
      const model = new Model()
      for (const id of [await enqueue(store, 'export'), await enqueue(store, 'export')]) {
        model.jobs.set(id, {
          id,
          state: 'waiting',
          attempts: 0,
          token: 0,
          dueIn: 0,
          progress: undefined,
          result: undefined,
        })
      }
      await ACTIONS.claim(model, real)
      for (const [name, ages] of commands) {
        const claims = new Set(ages.map((age) => model.claims.at(-1 - (age % model.claims.length))))
        await ACTIONS[name](model, real, [...claims])
        for (const { token, dueIn, ...status } of model.jobs.values())
          expect(await store.job(status.id)).toMatchObject(status)
      }
    }
    await fc.assert(fc.asyncProperty(fc.array(command, { maxLength: 40, size: 'max' }), agrees), {
      seed: 6,
      numRuns: 30,
    })
  },
)
