import { once } from 'node:events'
import { setTimeout as sleep } from 'node:timers/promises'
import fc from 'fast-check'
import { describe, expect, test, vi } from 'vitest'
import { deferred } from '../common/wait.js'
import { createLifecycle } from '../lifecycle/lifecycle.js'
import { consumer, pollingConsumer } from './consumer.js'

const never = () => new Promise(() => {})
const range = (length) => Array.from({ length }, (_, index) => index)
const until = (check) => vi.waitFor(() => expect(check()).toBe(true), { timeout: 20_000, interval: 5 })

/** A queue in memory, which records every call. */
async function consume(messages, options, gracePeriod = '8s', create = consumer) {
  const warnings = []
  const note = (_, message) => warnings.push(message)
  const life = createLifecycle({ signals: false, gracePeriod, logger: { info() {}, warn: note, error: note } })
  const queue = { waiting: [...messages], acknowledged: [], released: [], polls: [], warnings }
  const calls = {
    async receive(poll) {
      queue.polls.push(poll)
      return queue.waiting.splice(0, poll.max)
    },
    acknowledge: async (batch) => void queue.acknowledged.push(...batch),
    release: async (batch) => void queue.released.push(...batch),
  }
  life.add(create({ handle() {}, ...calls, ...options }))
  await life.start()
  return { life, queue }
}

describe.concurrent('consumer', () => {
  test('whenever the stop comes, each fetched message is either handled once and acknowledged, or released', async () => {
    const scenario = fc.record({
      concurrency: fc.integer({ min: 1, max: 12 }),
      batchSize: fc.integer({ min: 1, max: 5 }),
      groups: fc.integer({ min: 1, max: 20 }),
      stopAt: fc.nat(39),
    })
    const holds = fc.asyncProperty(scenario, async ({ concurrency, batchSize, groups, stopAt }) => {
      const handled = []
      const running = new Set()
      const reached = deferred()
      let broken = false
      const groupOf = (message) => String(message % groups)
      async function handle(message, { stopping }) {
        broken ||= stopping.aborted || running.has(groupOf(message)) || running.add(groupOf(message)).size > concurrency
        broken ||= handled.some((other) => other > message && groupOf(other) === groupOf(message))
        if (message === stopAt) reached.resolve()
        await sleep(message % 3)
        running.delete(groupOf(message))
        handled.push(message)
      }
      const { life, queue } = await consume(range(40), { concurrency, batchSize, groupOf, handle })
      await reached.promise
      const { components } = await life.shutdown()
      expect(broken).toBe(false)
      expect(queue.acknowledged).toEqual(handled)
      expect([...handled, ...queue.released, ...queue.waiting].sort((a, b) => a - b)).toEqual(range(40))
      expect(components.consumer).toMatchObject({ acknowledged: handled.length, released: queue.released.length })
      expect(queue.polls.every(({ max }) => max <= batchSize)).toBe(true)
    })
    await fc.assert(holds, { seed: 5, numRuns: 40 })
  })

  test.for([
    ['quick handlers get one batch fetched ahead', 0, 7],
    ['slow handlers get nothing fetched ahead', 1100, 2],
  ])('%s', async ([, duration, held]) => {
    const began = []
    const handle = (message, { stopping }) => (began.push(message) <= 2 ? sleep(duration) : once(stopping, 'abort'))
    const { life, queue } = await consume(range(50), { concurrency: 2, batchSize: 5, handle })
    await until(() => began.length === 4)
    await sleep(50)
    await life.shutdown()
    expect(50 - queue.waiting.length - 2).toBeLessThanOrEqual(held)
    expect(queue.released.length > 0).toBe(held > 2)
  })

  test('a poll fits the budget, is not aborted, and what it brings after the signal is released', async () => {
    const polled = deferred()
    const answer = deferred()
    const handle = vi.fn()
    const receive = (poll) => polled.resolve(poll) ?? answer.promise
    const { life, queue } = await consume([], { receive, handle }, '10s')
    const stopped = life.shutdown()
    await sleep(20)
    answer.resolve(['late'])
    await stopped
    const { wait, signal } = await polled.promise
    expect([wait < life.budget.deadlines.abort, signal.aborted, queue.released]).toEqual([true, false, ['late']])
    expect(handle).not.toHaveBeenCalled()
  })

  test('a poll that is overdue is not aborted, and what it still brings is handled', async () => {
    const answer = deferred()
    const signals = []
    const receive = ({ signal }) => (signals.push(signal) === 1 ? answer.promise : Promise.resolve([]))
    const { life, queue } = await consume([], { receive }, '1s')
    await until(() => signals.length > 1)
    expect(signals[0].aborted).toBe(false)
    answer.resolve(['late'])
    await until(() => queue.acknowledged.includes('late'))
    await life.shutdown()
  })

  test('acknowledgements are batched, and rejected entries alone are sent again', async () => {
    const batches = []
    const acknowledge = async (batch) => (batches.push(batch) === 1 ? [1] : [])
    const { life } = await consume(range(3), { concurrency: 3, batchSize: 10, acknowledge })
    await until(() => batches.length > 0)
    expect((await life.shutdown()).components.consumer).toMatchObject({ finished: 3, acknowledged: 3 })
    expect(batches).toEqual([[0, 1, 2], [1]])
  })

  test.for([
    ['rejects', async (batch) => batch],
    ['rejects by id', async (batch) => batch.map(String)],
    ['never answers', never],
  ])('an acknowledgement that the broker %s is not counted, and fails the stop', async ([, acknowledge]) => {
    const handle = (_, { stopping }) => once(stopping, 'abort')
    const { life, queue } = await consume([0], { acknowledge, handle }, '3s')
    await until(() => queue.waiting.length === 0)
    expect(await life.shutdown()).toMatchObject({
      exitCode: 1,
      components: { consumer: { finished: 1, acknowledged: 0 } },
      failed: [{ message: expect.stringMatching(/no confirmation came for 1 message,/) }],
    })
  })

  test('an acknowledgement leaves after the next poll, but before the next handler starts', async () => {
    const calls = []
    const waiting = ['a', 'b']
    const { life } = await consume([], {
      async receive() {
        calls.push('receive')
        return waiting.splice(0, 1)
      },
      handle: (message) => void calls.push(`handle ${message}`),
      acknowledge: async ([message]) => void calls.push(`acknowledge ${message}`),
    })
    await until(() => calls.includes('acknowledge b'))
    await life.shutdown()
    expect(calls.slice(0, 5)).toEqual(['receive', 'handle a', 'receive', 'acknowledge a', 'handle b'])
  })

  test('fetching stops while acknowledgements do not get through', async () => {
    const { life, queue } = await consume(range(1000), { concurrency: 4, acknowledge: never }, '1s')
    await until(() => queue.waiting.length <= 980)
    await sleep(100)
    expect(queue.waiting.length).toBeGreaterThan(970)
    await life.shutdown()
  })

  test('a failure hands back the rest of its group, and no other', async () => {
    const handled = []
    const handle = (message) => (message === 'a1' ? Promise.reject(new Error('boom')) : handled.push(message))
    const options = { concurrency: 4, groupOf: (message) => message[0], handle }
    const { life, queue } = await consume(['a1', 'a2', 'b1', 'b2'], options)
    await until(() => queue.released.length === 2)
    await life.shutdown()
    expect([handled, queue.released]).toEqual([
      ['b1', 'b2'],
      ['a1', 'a2'],
    ])
  })

  test('a handler that gives up at the signal has not failed, and its message is released', async () => {
    const reject = vi.fn()
    const { life, queue } = await consume([0], {
      reject,
      handle: (_, { stopping }) => sleep(60_000, 0, { signal: stopping }),
    })
    await until(() => queue.waiting.length === 0)
    expect((await life.shutdown()).components.consumer).toMatchObject({ failed: 0, released: 1 })
    expect([queue.released, reject.mock.calls]).toEqual([[0], []])
  })

  test('when every handler fails, the backlog does not run through its retry policy', async () => {
    const { life, queue } = await consume(range(1000), {
      concurrency: 4,
      reject() {},
      handle: () => Promise.reject(new Error('db')),
    })
    await until(() => queue.waiting.length < 996)
    await sleep(200)
    await life.shutdown()
    expect(queue.waiting.length).toBeGreaterThan(950)
  })

  test('a healthy message gets past a long run of failing ones', async () => {
    const handle = (message) => (message < 100 ? Promise.reject(new Error('declined')) : undefined)
    const { life, queue } = await consume(range(101), { concurrency: 5, reject() {}, handle })
    await until(() => queue.acknowledged.length > 0)
    expect((await life.shutdown()).components.consumer).toMatchObject({ failed: 100, acknowledged: 1 })
  })

  test('the followers of a slow group do not keep other groups waiting', async () => {
    const began = []
    const handle = (message, { stopping }) => began.push(message) && once(stopping, 'abort')
    const options = { concurrency: 3, batchSize: 3, groupOf: (message) => message[0], handle }
    const { life } = await consume(['a1', 'a2', 'a3', 'b1', 'c1'], options)
    await until(() => began.length === 3)
    await life.shutdown()
    expect(began).toEqual(['a1', 'b1', 'c1'])
  })

  test('a release waits for the renewal under way, which would hide its message again', async () => {
    const calls = []
    const renewing = deferred()
    const renew = () => renewing.resolve() ?? sleep(100).then(() => void calls.push('renewed'))
    const release = async () => void calls.push('released')
    const handle = (_, { stopping }) => once(stopping, 'abort')
    const lease = { duration: () => 150, renew }
    const { life } = await consume(['first', 'behind'], { concurrency: 2, groupOf: () => 'a', lease, release, handle })
    await renewing.promise
    await life.shutdown()
    expect(calls).toEqual(['renewed', 'released'])
  })

  test('an outage is logged and retried, and an error that is fatal stops the service', async () => {
    const errors = [new Error('down'), new Error('down'), new Error('no such queue')]
    const receive = () => Promise.reject(errors.shift())
    const { life, queue } = await consume([], { receive, isFatal: ({ message }) => message !== 'down' })
    await once(life.stopping, 'abort')
    expect(await life.shutdown()).toMatchObject({ reason: 'component-failed', failed: [{ message: 'no such queue' }] })
    expect(queue.warnings.filter((line) => /cannot receive: down; trying again/.test(line))).toHaveLength(2)
  })

  test('a broker that has gone silent does not block the exit, and an empty queue is not polled in a hot loop', async () => {
    const [silent, empty] = await Promise.all([consume([], { receive: never }, '2s'), consume([], {})])
    expect(await silent.life.shutdown()).toMatchObject({ exitCode: 0, aborted: [] })
    await empty.life.shutdown()
    expect(empty.queue.polls.length).toBeLessThan(50)
  })

  test('the report has a lag only if the queue knows it', async () => {
    const countsOf = async (options) => (await (await consume([], options)).life.shutdown()).components.consumer
    expect(await countsOf({ lag: () => 7 })).toMatchObject({ lag: 7 })
    expect(await countsOf({})).not.toHaveProperty('lag')
  })

  test('the logs of a queue of jobs speak of jobs', async () => {
    const down = () => Promise.reject(new Error('down'))
    const options = { noun: 'job', idOf: String, handle: down, reject: down }
    const { life, queue } = await consume([7], options, '8s', pollingConsumer)
    await until(() => queue.warnings.length === 2)
    await life.shutdown()
    expect(queue.warnings).toEqual([
      'consumer failed on job 7: down',
      'consumer cannot hand back 1 job, which will be delivered again: down',
    ])
  })

  test('mistakes are refused', () => {
    const calls = { receive: never, acknowledge: never, release: never, handle: never }
    expect(() => consumer({ ...calls, concurrency: '4' })).toThrow(/concurrency is "4"/)
    expect(() => consumer({ ...calls, release: undefined })).toThrow(/needs the function "release"/)
    expect(() => consumer({ ...calls, handler: never })).toThrow(/no option "handler"/)
  })
})
