import { createLifecycle } from 'lameduck'
import { sqsConsumer } from 'lameduck/sqs'
import { expect, test, vi } from 'vitest'
import { deferred } from '../../src/common/wait.js'

const HOUR = 3_600_000
const batchOf = (count) => Array.from({ length: count }, (_, id) => ({ MessageId: `${id}`, ReceiptHandle: `${id}` }))

/** A client that answers its first receive with `first`, and leaves each long poll after that open until the test ends. */
async function consume(t, { first = [], queues = 1, ...options }) {
  const over = deferred()
  const calls = { longPolls: [], changes: [] }
  const pending = [...first]
  const client = {
    async send({ input }) {
      calls.changes.push(...(input.Entries ?? []).flatMap((entry) => entry.VisibilityTimeout ?? []))
      if (input.Entries) return {}
      if (pending.length > 0) return { Messages: pending.splice(0) }
      if (input.WaitTimeSeconds === 0) return {}
      const poll = deferred()
      calls.longPolls.push(poll)
      return Promise.race([poll.promise, over.promise])
    },
  }
  const life = createLifecycle({ signals: false, logger: false, gracePeriod: '30s' })
  for (let queue = 0; queue < queues; queue++) {
    const queueUrl = `http://127.0.0.1/0/queue${queue}`
    life.add(sqsConsumer({ client, queueUrl, visibilityTimeout: '30s', handle: () => over.promise, ...options }))
  }
  t.onTestFinished(() => {
    const stopped = life.shutdown()
    over.resolve({})
    return stopped
  })
  await life.start()
  return { life, ...calls }
}

/** Gives a surplus poll the time to show. */
const whileNothingHappens = () => new Promise((resolve) => setTimeout(resolve, 300))

test('a consumer with many free slots keeps one long poll open', async (t) => {
  const { longPolls } = await consume(t, { first: batchOf(1), concurrency: 100 })
  await whileNothingHappens()
  expect(longPolls).toHaveLength(1)
})

test("the consumers of one client leave some of the SDK's 50 sockets free", async (t) => {
  const { longPolls } = await consume(t, { queues: 60 })
  await whileNothingHappens()
  expect(longPolls).toHaveLength(40)
})

test('a message that is handed back at a stop stays hidden from the poll that is still open', async (t) => {
  const group = batchOf(2).map((message) => ({ ...message, Attributes: { MessageGroupId: 'a' } }))
  const queueUrl = 'http://127.0.0.1/0/orders.fifo'
  const { life, longPolls, changes } = await consume(t, { first: group, queueUrl, concurrency: 5 })
  await vi.waitFor(() => expect(longPolls).toHaveLength(1))
  life.shutdown()
  await vi.waitFor(() => expect(changes).toHaveLength(1))
  expect(changes[0]).toBeGreaterThan(3)
})

test('a renewal asks for no more than is left of the 12 hours', async (t) => {
  const { changes, longPolls } = await consume(t, { first: batchOf(1), concurrency: 2, visibilityTimeout: '8h' })
  await vi.waitFor(() => expect(longPolls).toHaveLength(1))
  const now = performance.now.bind(performance)
  const clock = vi.spyOn(performance, 'now').mockImplementation(() => now() + 7 * HOUR)
  await vi.waitFor(() => expect(changes).toHaveLength(1)).finally(() => clock.mockRestore())
  expect(changes[0]).toBeLessThan(5 * 3600)
  expect(changes[0]).toBeGreaterThan(5 * 3600 - 60)
})
