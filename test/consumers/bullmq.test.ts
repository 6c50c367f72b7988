import { EventEmitter, once } from 'node:events'
import { setTimeout as sleep } from 'node:timers/promises'
import { DelayedError, Job, Queue, Worker } from 'bullmq'
import { Redis } from 'ioredis'
import { createLifecycle } from 'lameduck'
import { bullWorker } from 'lameduck/bullmq'
import { describe, expect, test, vi } from 'vitest'
import { installed } from '../support/programs.js'
import { startRedis } from '../support/servers/redis.js'
import { run } from '../support/service.js'
import { sharedSuite, startWorker } from './shared-suite.js'

const SHORT_LOCKS = { lockDuration: 4000, stalledInterval: 1000, maxStalledCount: 10 }
const LONG_LOCKS = { lockDuration: 600_000 }
const RETRIES = { attempts: 100, backoff: { type: 'fixed', delay: 1000 } }
const HANDED_BACK = 'moveToWait' in Job.prototype ? 'waiting' : 'delayed'
const until = (check) => vi.waitFor(check, { timeout: 30_000, interval: 20 })

async function createQueue(t, { quickRetry = false, name = 'work' } = {}) {
  const redis = await startRedis()
  const connection = { host: '127.0.0.1', port: Number(new URL(redis.url).port), retryStrategy: () => 100 }
  const bull = new Queue(name, { connection }).on('error', () => {})
  const client = await (bull.getBackend?.() ?? bull).client
  t.onTestFinished(async () => {
    client.disconnect()
    await redis.stop()
  })
  await bull.waitUntilReady()
  return {
    redis,
    connection,
    bull,
    client,
    adapter: new URL('fixtures/bullmq.js', import.meta.url).href,
    env: { REDIS_URL: redis.url, WORKER_OPTIONS: JSON.stringify(quickRetry ? SHORT_LOCKS : LONG_LOCKS) },
    send: (ids, opts = quickRetry ? RETRIES : {}) =>
      bull.addBulk(ids.map((jobId) => ({ name: 'job', data: {}, opts: { jobId, ...opts } }))),
    unsettled: () => bull.getJobCountByTypes('waiting', 'active', 'delayed', 'failed'),
  }
}

/** A worker in this process, not yet started. */
function addWorker(t, { connection }, options) {
  const life = createLifecycle({ signals: false, logger: false, gracePeriod: '20s' })
  const component = bullWorker({ queue: 'work', connection, handle() {}, ...options })
  life.add(component)
  t.onTestFinished(() => life.shutdown())
  return { life, worker: component.worker }
}

async function expectUntouched(t, { bull }, id, state = HANDED_BACK) {
  const job = await bull.getJob(id)
  t.expect([await job.getState(), job.attemptsMade, job.stalledCounter ?? 0]).toEqual([state, 0, 0])
}

describe.skipIf(!installed('redis-server', 'apt-get install redis-server'))('BullMQ', () => {
  sharedSuite('as every consumer', createQueue)

  describe.concurrent('on its own', { timeout: 60_000 }, () => {
    test.for(['hangs-0', 'swallows-0'])(
      '%s is named, and waits again with no attempt or stall spent',
      async (id, t) => {
        const queue = await createQueue(t)
        await queue.send([id])
        const worker = startWorker(t, queue, { LAMEDUCK_GRACE_PERIOD: '6s' })
        await worker.began(id)
        const { report, counts } = await worker.stop(6000)

        t.expect(report).toMatchObject({ aborted: [{ component: 'work', work: `job ${id}` }], failed: [] })
        t.expect(counts).toMatchObject({ abandoned: 1, failed: 0 })
        // A fetch that was under way may take the job once more, and hand it back again.
        t.expect([1, 2]).toContain(counts.released)
        await expectUntouched(t, queue, id)
      },
    )

    test.for(['crashes-0', 'rejects-0'])('%s spends its attempt, and the job beside it spends none', async (id, t) => {
      const queue = await createQueue(t)
      await queue.send(['hangs-0', id])
      const worker = startWorker(t, queue, { LAMEDUCK_GRACE_PERIOD: '4s' })
      t.expect([(await worker.exited).code, worker.report().reason]).toEqual([1, 'uncaught-error'])
      const culprit = await queue.bull.getJob(id)
      t.expect([await culprit.getState(), culprit.attemptsMade]).toEqual(['failed', 1])
      t.expect(culprit.failedReason).toMatch('caused an uncaught error')
      await expectUntouched(t, queue, 'hangs-0')
    })

    test.for([
      ['on a socket that another job opened', ['opens-0', 'replies-0'], ['active', 'active']],
      ['in the context of a job that succeeds', ['hangs-0', 'leaves-0'], ['active', 'completed']],
    ])('an uncaught error %s fails no job, and clears none', async ([, ids, states], t) => {
      const queue = await createQueue(t)
      await queue.send(ids)
      await startWorker(t, queue, { LAMEDUCK_GRACE_PERIOD: '2s' }).exited
      t.expect(await Promise.all(ids.map((id) => queue.bull.getJobState(id)))).toEqual(states)
    })

    test('an uncaught error from no job leaves the unfinished ones to stall', async (t) => {
      const queue = await createQueue(t, { quickRetry: true })
      await queue.send(['hangs-0'], {})
      const worker = startWorker(t, queue, { LAMEDUCK_GRACE_PERIOD: '4s' })
      await worker.began('hangs-0')
      worker.child.kill('SIGUSR2')
      await worker.exited
      t.expect(await queue.bull.getJobState('hangs-0')).toBe('active')
      await startWorker(t, queue, { CURED: 'true' }).done('hangs-0')
    })

    test('no job starts before the start', async (t) => {
      const queue = await createQueue(t)
      await queue.send(['early'])
      const { life, worker } = addWorker(t, queue, { concurrency: undefined })
      await worker.waitUntilReady()
      await sleep(200)
      t.expect((await life.shutdown()).exitCode).toBe(0)
      await expectUntouched(t, queue, 'early', 'waiting')
    })

    test('a job that is fetched as the signal comes is handed back unstarted', async (t) => {
      const queue = await createQueue(t)
      await queue.send(['late'])
      const handle = vi.fn()
      const { life, worker } = addWorker(t, queue, { handle })
      const stopped = new Promise((resolve) => worker.once('active', () => resolve(life.shutdown())))
      await life.start()
      t.expect(await stopped).toMatchObject({ exitCode: 0, components: { work: { released: 1 } } })
      t.expect(handle).not.toHaveBeenCalled()
      await expectUntouched(t, queue, 'late')
    })

    test('a handler that gives up at the signal keeps its attempt', async (t) => {
      const queue = await createQueue(t)
      await queue.send(['polite'])
      const handle = vi.fn((_, { stopping }) => sleep(60_000, undefined, { signal: stopping }))
      const { life } = addWorker(t, queue, { handle })
      await life.start()
      await until(() => t.expect(handle).toHaveBeenCalled())
      t.expect((await life.shutdown()).components.work).toMatchObject({ released: 1, failed: 0 })
      await expectUntouched(t, queue, 'polite')
    })

    test("a throw, even of nothing, spends the job's own attempts", async (t) => {
      const queue = await createQueue(t)
      await queue.send(['bad'], { attempts: 3, backoff: 20 })
      const { life } = addWorker(t, queue, { handle: () => Promise.reject() })
      await life.start()
      await until(async () => t.expect(await queue.bull.getJobState('bad')).toBe('failed'))
      t.expect((await life.shutdown()).components.work).toMatchObject({ failed: 3, released: 3, acknowledged: 0 })
    })

    test('a handler may delay its own job during the stop', async (t) => {
      const queue = await createQueue(t)
      await queue.send(['later'])
      const handle = vi.fn(async (job, { stopping }) => {
        await once(stopping, 'abort')
        await job.moveToDelayed(Date.now() + 600_000, job.token)
        throw new DelayedError()
      })
      const { life } = addWorker(t, queue, { handle })
      await life.start()
      await until(() => t.expect(handle).toHaveBeenCalled())
      t.expect(await life.shutdown()).toMatchObject({ exitCode: 0, components: { work: { failed: 0 } } })
      t.expect(await queue.bull.getJobState('later')).toBe('delayed')
    })

    test('a job whose lock was lost is not acknowledged, and fails the stop', async (t) => {
      const queue = await createQueue(t)
      await queue.send(['held-0'])
      const handle = vi.fn((_, { stopping }) => once(stopping, 'abort').then(() => {}))
      const { life } = addWorker(t, queue, { handle })
      await life.start()
      await until(() => t.expect(handle).toHaveBeenCalled())
      await queue.client.del('bull:work:held-0:lock')
      t.expect(await life.shutdown()).toMatchObject({
        components: { work: { finished: 1, acknowledged: 0 } },
        failed: [{ message: t.expect.stringContaining('job held-0') }],
      })
    })

    test('an outage is logged, and jobs resume after it', async (t) => {
      const queue = await createQueue(t)
      await queue.send(['quick-0'])
      const worker = startWorker(t, queue)
      await until(async () => t.expect(await queue.unsettled()).toBe(0))
      await queue.redis.restart(() => worker.line(/got an error from BullMQ.*ECONNREFUSED/))
      await queue.send(['quick-1'])
      await worker.done('quick-1')
      await worker.line(/work has recovered/)
      t.expect(await worker.stop()).toMatchObject({ code: 0, counts: { acknowledged: 2 } })
    })

    test('a job is acknowledged if Redis comes back during the stop', async (t) => {
      const queue = await createQueue(t)
      await queue.send(['held-0'])
      const worker = startWorker(t, queue)
      await worker.began('held-0')
      let stopped
      await queue.redis.restart(() => {
        stopped = worker.stop()
        return worker.phase('flush')
      })
      t.expect(await stopped).toMatchObject({ code: 0, counts: { acknowledged: 1 } })
      t.expect(await queue.bull.getJobState('held-0')).toBe('completed')
    })

    test('with Redis down, a busy worker names its unconfirmed job and exits before SIGKILL', async (t) => {
      const queue = await createQueue(t)
      await queue.send(['held-0'])
      const worker = startWorker(t, queue, { LAMEDUCK_GRACE_PERIOD: '6s' })
      await worker.began('held-0')
      await queue.redis.stop()
      t.expect(await worker.stop(6000)).toMatchObject({
        code: 1,
        counts: { finished: 1, acknowledged: 0 },
        report: { failed: [{ message: t.expect.stringContaining('did not confirm the outcome of job held-0') }] },
      })
    })

    test.for(['before', 'after'])('with Redis down since %s the start, an idle worker exits 0', async (when, t) => {
      const queue = await createQueue(t)
      if (when === 'before') await queue.redis.stop()
      else await queue.send(['quick-0'])
      const worker = startWorker(t, queue, { LAMEDUCK_GRACE_PERIOD: '6s' })
      if (when === 'after') await until(async () => t.expect(await queue.unsettled()).toBe(0))
      await queue.redis.stop()
      await worker.line(/ECONNREFUSED/)
      t.expect(await worker.stop(6000)).toMatchObject({ code: 0, report: { failed: [] } })
    })

    test.for(['before', 'after'])('a client that gives up %s the start stops the service', async (when, t) => {
      const queue = await createQueue(t)
      if (when === 'before') await queue.redis.stop()
      else await queue.send(['quick-0'])
      const worker = startWorker(t, queue, { GIVES_UP: 'true', LAMEDUCK_GRACE_PERIOD: '6s' })
      if (when === 'after') await until(async () => t.expect(await queue.unsettled()).toBe(0))
      await queue.redis.stop()
      t.expect((await worker.exited).code).toBe(1)
      t.expect(worker.report().failed).toMatchObject([{ message: t.expect.stringContaining('can take no more jobs') }])
    })

    test('a worker that the user closes stops the service', async (t) => {
      const { life, worker } = addWorker(t, await createQueue(t))
      await life.start()
      await worker.waitUntilReady()
      await worker.close()
      t.expect(await life.shutdown()).toMatchObject({ reason: 'component-failed', exitCode: 1 })
    })

    test("a rate limit does not hold up the close, which leaves the user's client open", async (t) => {
      const queue = await createQueue(t)
      await queue.send(['first', 'second'])
      const connection = new Redis(queue.redis.url, { maxRetriesPerRequest: null })
      t.onTestFinished(() => connection.disconnect())
      const { life, worker } = addWorker(t, { connection }, { limiter: { max: 1, duration: 600_000 } })
      const closed = vi.fn()
      const completed = once(worker.on('closed', closed), 'completed')
      await life.start()
      await completed
      t.expect(await life.shutdown()).toMatchObject({ exitCode: 0, components: { work: { acknowledged: 1 } } })
      t.expect([closed.mock.calls.length, await connection.ping()]).toEqual([1, 'PONG'])
    })

    test('an adopted worker finishes the job that it already runs, and takes no other', async (t) => {
      const queue = await createQueue(t)
      await queue.send(['first', 'second'])
      const life = createLifecycle({ signals: false, logger: false, gracePeriod: '20s' })
      const events = new EventEmitter()
      const processor = vi.fn(() => once(events, 'end').then(() => 'sent'))
      const worker = new Worker('work', processor, { connection: queue.connection })
      await until(() => t.expect(processor).toHaveBeenCalled())
      const component = life.add(bullWorker(worker))
      await life.start()
      await until(() => t.expect([...component.inFlight()]).toEqual(['job first']))
      const stopped = life.shutdown()
      events.emit('end')
      t.expect(await stopped).toMatchObject({ exitCode: 0, components: { work: { acknowledged: 1 } } })
      t.expect((await queue.bull.getJob('first')).returnvalue).toBe('sent')
      await expectUntouched(t, queue, 'second', 'waiting')
    })

    test('an adopted worker names and hands back the job that it already ran, if that never ends', async (t) => {
      const queue = await createQueue(t)
      await queue.send(['first'])
      const life = createLifecycle({ signals: false, logger: false, gracePeriod: '8s' })
      const processor = vi.fn(() => new Promise(() => {}))
      const worker = new Worker('work', processor, { connection: queue.connection })
      await until(() => t.expect(processor).toHaveBeenCalled())
      const component = life.add(bullWorker(worker))
      await until(() => t.expect([...component.inFlight()]).toHaveLength(1))
      t.expect(await life.shutdown()).toMatchObject({ exitCode: 1, cut: [{ work: 'job first' }], failed: [] })
      await expectUntouched(t, queue, 'first')
    })

    test.for([
      ['returns after the abort', (life) => once(life.aborting, 'abort').then(() => 'half done')],
      ['throws after the abort', (life) => sleep(60_000, undefined, { signal: life.aborting })],
      ['gives up at the signal', (life) => sleep(60_000, undefined, { signal: life.stopping })],
    ])('a job that ran before its worker was adopted is handed back if it %s', async ([, work], t) => {
      const queue = await createQueue(t)
      await queue.send(['first'])
      const life = createLifecycle({ signals: false, logger: false, gracePeriod: '3s' })
      const processor = vi.fn(() => work(life))
      const ended = vi.fn()
      const worker = new Worker('work', processor, { connection: queue.connection })
      worker.on('completed', ended).on('failed', ended)
      await until(() => t.expect(processor).toHaveBeenCalled())
      const component = life.add(bullWorker(worker))
      await until(() => t.expect([...component.inFlight()]).toHaveLength(1))
      const report = await life.shutdown()
      await until(() => expectUntouched(t, queue, 'first'))
      t.expect(report.components.work).toMatchObject({ acknowledged: 0, failed: 0 })
      t.expect(ended).not.toHaveBeenCalled()
    })

    test('an adopted worker that does not run yet is started, and its late result is held back', async (t) => {
      const queue = await createQueue(t)
      await queue.send(['swallows'])
      const life = createLifecycle({ signals: false, logger: false, gracePeriod: '4s' })
      const processor = vi.fn(() => once(life.aborting, 'abort').then(() => 'half done'))
      const worker = new Worker('work', processor, { connection: queue.connection, autorun: false })
      life.add(bullWorker(worker))
      t.expect(() => life.add(bullWorker(worker))).toThrow('added before')
      await life.start()
      await until(() => t.expect(processor).toHaveBeenCalled())
      t.expect((await life.shutdown()).components.work).toMatchObject({ abandoned: 1, acknowledged: 0 })
      await expectUntouched(t, queue, 'swallows')
    })

    test.runIf('cancelJob' in Worker.prototype)("an adopted processor's own signal fires at the abort", async (t) => {
      const queue = await createQueue(t)
      await queue.send(['obeys'])
      const life = createLifecycle({ signals: false, logger: false, gracePeriod: '4s' })
      const processor = vi.fn((_job, _token, signal) => sleep(60_000, undefined, { signal }))
      life.add(bullWorker(new Worker('work', processor, { connection: queue.connection, autorun: false })))
      await life.start()
      await until(() => t.expect(processor).toHaveBeenCalled())
      t.expect(await life.shutdown()).toMatchObject({ aborted: [{ work: 'job obeys' }], cut: [], lost: [] })
      await expectUntouched(t, queue, 'obeys')
    })

    test('jobs that are fetched but not started at the signal are all handed back', async (t) => {
      const queue = await createQueue(t)
      await queue.send(['a', 'b', 'c', 'd'])
      const handle = vi.fn()
      const { life, worker } = addWorker(t, queue, { handle, concurrency: 4 })
      const createJob = worker.createJob.bind(worker)
      const stopped = new Promise((resolve) => {
        worker.createJob = (data, id) => {
          if (id === 'c') resolve(life.shutdown())
          return createJob(data, id)
        }
      })
      await life.start()
      t.expect(await stopped).toMatchObject({ exitCode: 0, components: { work: { released: 3 } } })
      t.expect([handle.mock.calls.length, await queue.bull.getActiveCount()]).toEqual([0, 0])
    })

    test.for(['nextJobFromJobData', 'processJob', 'callProcessJob'])(
      'a Worker without %s is refused',
      async (name, t) => {
        const { connection } = await createQueue(t)
        const worker = new Worker('work', async () => {}, { connection, autorun: false })
        await worker.waitUntilReady()
        t.onTestFinished(() => worker.close())
        worker[name] = undefined
        t.expect(() => bullWorker(worker)).toThrow(new RegExp(`bullmq \\d.*no ${name}.*needs bullmq 5 or 6`))
      },
    )

    test('the example finishes its job at SIGTERM, and stores the result', async (t) => {
      const { bull, connection } = await createQueue(t, { name: 'mail' })
      const env = { REDIS_HOST: connection.host, REDIS_PORT: connection.port }
      const { id } = await bull.add('welcome', { to: 'ada@example.com' })
      const example = run(t, process.execPath, ['examples/bullmq.js'], { env })
      await example.line('sending to ada@example.com')
      await example.signal()
      t.expect((await example.exited).code).toBe(0)
      t.expect((await bull.getJob(id)).returnvalue).toEqual({ sent: true })
    })
  })
})

test.for([
  [{ queue: undefined }, /Call it as bullWorker/],
  [{ connection: undefined }, /Call it as bullWorker/],
  [{ handle: './processor.js' }, /needs the function "handle"/],
  [{ concurrency: 1.5 }, /concurrency is 1.5/],
  [{ autorun: true }, /no option "autorun"/],
  [{ skipLockRenewal: true }, /no option "skipLockRenewal"/],
])('%o is refused', ([mistake, message]) => {
  const connection = { path: new URL('fixtures/no-such.sock', import.meta.url).pathname }
  expect(() => bullWorker({ queue: 'work', connection, handle() {}, ...mistake })).toThrow(message)
})
