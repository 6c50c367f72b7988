import { setTimeout as sleep } from 'node:timers/promises'
import { describe, test } from 'vitest'
import { deferred } from '../../src/common/wait.js'
import { runSource } from '../support/service.js'
import { DATABASES } from './drivers.js'
import { enqueue, start, until, untilState } from './jobs-support.js'

async function settle(t, store, handle, options) {
  const id = await enqueue(store, 'pay')
  await start(t, store.worker('pay', handle, { retryDelay: 1, ...options }))
  return untilState(t, store, id)
}

describe.each(DATABASES)('steps on $name', (driver) => {
  test.concurrent('a later run gets the same results and skips the calls, and each new step resets the attempts', async (t) => {
    const { store } = await driver.open(t)
    const [calls, seen] = [[], []]
    async function handle(job) {
      for (const [name, result] of Object.entries({ a: { at: new Date(0) }, b: undefined, c: null })) {
        const before = calls.length
        seen.push(await job.step(name, () => calls.push(name) && result))
        if (calls.length > before) throw new Error('boom')
      }
    }
    t.expect(await settle(t, store, handle, { attempts: 2 })).toMatchObject({ state: 'done' })
    t.expect(calls).toEqual(['a', 'b', 'c'])
    t.expect([seen[0], ...seen.slice(-3)]).toEqual([{ at: '1970-01-01T00:00:00.000Z' }, seen[0], undefined, null])
  })

  test.concurrent('a call that a SIGKILL cuts is repeated with its key, which no other call has', async (t) => {
    const database = await driver.newDatabase(t)
    const { store, query } = await database.open()
    const id = await enqueue(store, 'pay')
    const source = `
      import { writeSync } from 'node:fs'
      import { createLifecycle } from 'lameduck'
      import { connect } from './test/store/connect.js'
      const life = createLifecycle({ logger: false })
      const { store } = await connect()
      life.add(store.worker('pay', (job) => job.step('charge', ({ key }) => {
        writeSync(1, 'key ' + key + '\\n')
        process.kill(process.pid, 'SIGKILL')
      })))
      await life.start()`
    const victim = runSource(t, source, { env: database.env })
    await victim.exited
    await query('update lameduck_jobs set due_at = 0')
    const handle = async (job) => [await job.step('charge', ({ key }) => key), await job.step('mail', ({ key }) => key)]
    const other = await settle(t, store, handle)
    const { result } = await untilState(t, store, id)
    t.expect(victim.lines).toContain(`key ${result[0]}`)
    t.expect(new Set([...result, ...other.result]).size).toBe(4)
  })

  test.concurrent('a deploy stops the job once the calls under way are stored, with no attempt spent', async (t) => {
    const { store } = await driver.open(t)
    const id = await enqueue(store, 'pay')
    const [began, go] = [deferred(), deferred()]
    const calls = []
    async function handle(job) {
      const quick = job.step('quick', () => calls.push('quick') && go.promise)
      const slow = job.step('slow', async ({ signal }) => {
        calls.push('slow')
        began.resolve()
        await quick.catch(() => {})
        signal.throwIfAborted()
      })
      await Promise.all([quick, slow])
      await job.step('last', () => calls.push('last'))
    }
    const old = await start(t, store.worker('pay', handle))
    await began.promise
    const stopped = old.shutdown()
    go.resolve()
    t.expect(await stopped).toMatchObject({ exitCode: 0 })
    t.expect([await store.job(id), calls.length]).toMatchObject([{ state: 'waiting', attempts: 0 }, 2])
    await start(t, store.worker('pay', handle))
    await untilState(t, store, id)
    t.expect(calls.sort()).toEqual(['last', 'quick', 'slow'])
  })

  test.concurrent('lanes of steps that always overlap begin no new call once a deploy has stopped one', async (t) => {
    const { store } = await driver.open(t)
    await enqueue(store, 'pay')
    const calls = []
    async function lane(job, name) {
      for (let n = 0; n < 3; n++) {
        await job.step(`${name}${n}`, () => {
          calls.push(deferred())
          return calls.at(-1).promise
        })
      }
    }
    const laneEnded = deferred()
    const handle = (job) => Promise.all(['a', 'b'].map((name) => lane(job, name).finally(laneEnded.resolve)))
    const life = await start(t, store.worker('pay', handle))
    await until(t, () => calls.length === 2)
    const stopped = life.shutdown()
    calls[0].resolve()
    await laneEnded.promise
    calls[1].resolve()
    t.expect([(await stopped).aborted, calls.length]).toEqual([[], 2])
  })

  test.concurrent('a step beside one that throws is stored before the job is tried again', async (t) => {
    const { store } = await driver.open(t)
    const [began, threw] = [deferred(), deferred()]
    let calls = 0
    async function mail() {
      calls++
      began.resolve()
      await threw.promise
      await sleep(300)
    }
    const flaky = (job) => job.token === 1 && began.promise.then(() => Promise.reject(new Error('boom')))
    const handle = (job) =>
      Promise.all([job.step('mail', mail), job.step('flaky', () => flaky(job))]).finally(threw.resolve)
    t.expect([(await settle(t, store, handle)).state, calls]).toEqual(['done', 1])
  })

  test.concurrent('a handler may catch what a call throws, and try that step again', async (t) => {
    const { store } = await driver.open(t)
    async function handle(job) {
      const first = await job.step('charge', ({ key }) => Promise.reject(key)).catch((key) => key)
      return first === (await job.step('charge', ({ key }) => key))
    }
    t.expect(await settle(t, store, handle)).toMatchObject({ state: 'done', result: true })
  })

  test.concurrent.for([
    ['a name that is used twice', (job) => job.step('a', () => 1).then(() => job.step('a', () => 2)), 'used twice'],
    ['a result that is not JSON', (job) => job.step('a', () => new Map()), 'JSON cannot hold the result of "a"'],
    ['a step with no name', (job) => job.step(() => 1), 'name of a step'],
  ])('%s kills the job at once, even if the handler catches it', async ([, steps, message], t) => {
    const { store } = await driver.open(t)
    t.expect(await settle(t, store, (job) => steps(job).catch(() => {}))).toMatchObject({
      state: 'dead',
      attempts: 1,
      error: t.expect.stringContaining(message),
    })
  })

  test.concurrent.for(['before', 'during'])('a job that moves %s a call stores nothing', async (when, t) => {
    const { store, query } = await driver.open(t)
    await enqueue(store, 'pay')
    const ended = deferred()
    const move = () => query('update lameduck_jobs set token = token + 1')
    let calls = 0
    async function handle(job) {
      if (when === 'before') await move()
      await job.step('charge', () => ++calls && move()).then(ended.resolve, ended.resolve)
    }
    await start(t, store.worker('pay', handle))
    t.expect([await ended.promise, calls]).toMatchObject([{ code: 'LAMEDUCK_JOB_LOST' }, when === 'before' ? 0 : 1])
    t.expect(await query('select job from lameduck_job_steps')).toEqual([])
  })
})
