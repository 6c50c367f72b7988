import { once } from 'node:events'
import { setTimeout as sleep } from 'node:timers/promises'
import { describe, expect, test, vi } from 'vitest'
import { deferred } from '../common/wait.js'
import { createLifecycle } from '../lifecycle/lifecycle.js'
import { pushComponent, pushConsumer } from './push-consumer.js'

const until = (check) => vi.waitFor(() => expect(check()).toBe(true), { timeout: 20_000, interval: 5 })

async function consume(options, create = pushConsumer) {
  const life = createLifecycle({ signals: false, gracePeriod: '8s', logger: false })
  const queue = { subscribers: [], acknowledged: [], released: [], unsubscribe: vi.fn() }
  life.add(
    create({
      name: 'consumer',
      handle() {},
      subscribe: (subscriber) => queue.subscribers.push(subscriber) && queue.unsubscribe,
      acknowledge: async (batch) => void queue.acknowledged.push(...batch),
      release: async (batch) => void queue.released.push(...batch),
      ...options,
    }),
  )
  await life.start()
  return { life, queue, deliver: (message) => queue.subscribers.at(-1).deliver(message) }
}

describe.concurrent('pushConsumer', () => {
  test('a stop finishes what runs, and releases what waits or arrives before the subscription has ended', async () => {
    const { life, queue, deliver } = await consume({ handle: (_, { stopping }) => once(stopping, 'abort') })
    queue.unsubscribe.mockImplementation(() => until(() => queue.acknowledged.length > 0).then(() => deliver('late')))
    deliver('running')
    deliver('waiting')
    await until(() => queue.subscribers.length > 0)
    expect((await life.shutdown()).exitCode).toBe(0)
    expect(queue).toMatchObject({ acknowledged: ['running'], released: ['waiting', 'late'] })
  })

  test('a subscription that is confirmed after the signal is ended', async () => {
    const confirmed = deferred()
    const { life, queue } = await consume({ subscribe: () => confirmed.promise })
    const stopped = life.shutdown()
    confirmed.resolve(queue.unsubscribe)
    await stopped
    expect(queue.unsubscribe).toHaveBeenCalledOnce()
  })

  test('an interrupted subscription is made again, unless the error is fatal', async () => {
    const { life, queue } = await consume({ isFatal: ({ message }) => message === 'gone' })
    queue.subscribers[0].interrupted(new Error('down'))
    await until(() => queue.subscribers.length === 2)
    queue.subscribers[1].interrupted(new Error('gone'))
    await once(life.stopping, 'abort')
    expect(await life.shutdown()).toMatchObject({ exitCode: 1, failed: [{ message: 'gone' }] })
  })

  test("failed messages do not fill the client's limit", async () => {
    const backlog = Array.from({ length: 300 }, (_, index) => (index % 3 === 0 ? '{' : '{}'))
    let healthy = 0
    const pushNext = () => backlog.length > 0 && deliver(backlog.shift())
    const { life, deliver } = await consume({
      handle: (message) => JSON.parse(message),
      async acknowledge(batch) {
        healthy += batch.length
        batch.forEach(pushNext)
      },
      async release(batch) {
        backlog.push(...batch)
        if (!life.stopping.aborted) batch.forEach(pushNext)
      },
    })
    for (let limit = 2; limit > 0; limit--) pushNext()
    await until(() => healthy === 200)
    await life.shutdown()
    expect(backlog).toEqual(Array(100).fill('{'))
  })

  test.for([
    ['has been held for too long', { hold: () => true, maxHoldMs: 1 }, 2],
    ['the broker has taken back', { hold: () => false, maxHoldMs: 60_000 }, 1],
  ])('a failed message that %s is not retried in the process', async ([, retries, failed]) => {
    const options = { retries, handle: () => Promise.reject(new Error('bad')) }
    const { life, queue, deliver } = await consume(options, (each) => pushComponent('test', each).hooks)
    deliver('bad')
    await until(() => queue.released.length > 0)
    expect((await life.shutdown()).components.consumer).toMatchObject({ failed, released: 1 })
  })

  test('a backlog of new messages does not keep a retry waiting', async () => {
    const tried = []
    async function handle(message) {
      if (tried.push(message) === 1) throw new Error('bad')
      await sleep(5)
      deliver('new')
    }
    const retries = { hold: () => true, maxHoldMs: 60_000 }
    const { life, queue, deliver } = await consume({ retries, handle }, (each) => pushComponent('test', each).hooks)
    for (const message of ['fails once', 'new']) deliver(message)
    await until(() => queue.acknowledged.includes('fails once'))
    await life.shutdown()
  })

  test('mistakes are refused', async () => {
    expect(() => pushConsumer({ handle() {} })).toThrow(/needs the function "subscribe"/)
    expect(() => pushConsumer({ receive() {} })).toThrow(/no option "receive"/)
    const { life } = await consume({ subscribe() {} })
    expect((await life.shutdown()).failed).toMatchObject([{ message: expect.stringMatching(/return the function/) }])
  })
})
