import { setTimeout as sleep } from 'node:timers/promises'
import fc from 'fast-check'
import { describe, test } from 'vitest'
import { DATABASES } from './drivers.js'
import { fleet } from './jobs-support.js'

const SHORT = { lease: 500 }

describe.each(DATABASES)('on $name', (driver) => {
  test.concurrent.for([
    ['before 0', [2, 2]],
    ['written 0', [2, 2]],
    ['before 1', [1, 2]],
    ['written 1', [1, 2]],
    ['end', [1, 1]],
  ])('a job that is killed at "%s" resumes from its checkpoint', async ([at, expected], t) => {
    const { add, replica, settled, writers } = await fleet(t, await driver.newDatabase(t))
    const id = await add({ steps: 2, fault: { at, signal: 'SIGKILL' } })
    t.expect((await replica(SHORT).exited).signal).toBe('SIGKILL')
    replica()
    t.expect(await settled(id)).toMatchObject({ state: 'done', attempts: at === 'end' ? 2 : 1, result: { token: 2 } })
    t.expect(await writers(id)).toEqual(expected)
  })

  test.concurrent.for([
    ['checkpoint', 'before 1', /refused LAMEDUCK_JOB_LOST aborted true/],
    ['completion', 'end', /was not completed here/],
  ])("a paused worker's %s is refused once its job has moved on", async ([, at, refusal], t) => {
    const { store, add, replica, settled, writers } = await fleet(t, await driver.newDatabase(t))
    const id = await add({ steps: 2, fault: { at, signal: 'SIGSTOP' } })
    const paused = replica({ ...SHORT, attempts: 1 })
    await paused.line(`fault ${at}`)
    replica()
    const done = await settled(id)
    t.expect(done).toMatchObject({ state: 'done', result: { token: 2 } })
    paused.child.kill('SIGCONT')
    await paused.line(refusal)
    await paused.signal()
    await paused.exited
    t.expect(await store.job(id)).toEqual(done)
    t.expect(await writers(id)).toEqual(at === 'end' ? [1, 1] : [1, 2])
    t.expect(paused.lines.join('\n')).not.toMatch('is dead')
  })

  test.concurrent('a job that kills its process ends dead, and the jobs beside it complete', async (t) => {
    const database = await driver.newDatabase(t)
    const { store, add, replica, settled, writers } = await fleet(t, database)
    const { query } = await database.open()
    const culprit = await add({ steps: 1, fault: { at: 'before 0', signal: 'SIGKILL', always: true } })
    const neighbours = await Promise.all([1, 2, 3].map(() => add({ steps: 1, pause: 50 })))
    for (let crash = 0; crash < 3; crash++) {
      t.expect((await replica({ attempts: 3 }).exited).signal).toBe('SIGKILL')
      // As after a slow restart: every lease has ended, so they all come back together.
      await query('update lameduck_jobs set due_at = 0 where due_at is not null')
    }
    const survivor = replica({ attempts: 3 })
    await survivor.line(/is dead: its process died/)
    for (const id of neighbours) {
      t.expect(await settled(id)).toMatchObject({ state: 'done' })
      t.expect(await writers(id)).toHaveLength(1)
    }
    t.expect(await store.deadJobs()).toMatchObject([{ id: culprit, attempts: 3 }])
  })

  test.concurrent('kills at random lose no step and repeat none', async (t) => {
    const { add, replica, settled, writers } = await fleet(t, await driver.newDatabase(t))
    const ids = await Promise.all([1, 2, 3, 4].map(() => add({ steps: 80, pause: 3 })))
    for (const delay of fc.sample(fc.noBias(fc.integer({ min: 10, max: 45 })), { seed: 6, numRuns: 4 })) {
      const victim = replica(SHORT)
      await victim.line(/^start/)
      await sleep(delay)
      victim.child.kill('SIGKILL')
      await victim.exited
    }
    replica()
    for (const id of ids) {
      t.expect(await settled(id)).toMatchObject({ state: 'done' })
      t.expect(await writers(id)).toHaveLength(80)
    }
  })
})
