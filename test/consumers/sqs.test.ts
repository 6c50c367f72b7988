import { createLifecycle } from 'lameduck'
import { sqsConsumer } from 'lameduck/sqs'
import { afterAll, beforeAll, describe, test, vi } from 'vitest'
import { deferred } from '../../src/common/wait.js'
import { installed } from '../support/programs.js'
import { MOTO, startSqs } from '../support/servers/sqs.js'
import { run } from '../support/service.js'
import { sharedSuite, startWorker } from './shared-suite.js'
import { startSqsProxy } from './sqs-proxy.js'

const adapter = new URL('fixtures/sqs.js', import.meta.url).href
const FIFO = { FifoQueue: 'true', ContentBasedDeduplication: 'true' }
const EMPTY = { visible: 0, hidden: 0 }
const DENIED = {
  status: 403,
  body: { __type: 'com.amazon.coral.service#AccessDeniedException', message: 'not authorized' },
}
const inGroup = (body) => ({ MessageGroupId: body.split('-')[1][0] })
const waitFor = (check) => vi.waitFor(check, { timeout: 40_000, interval: 100 })
const began = ({ lines }) => lines.filter((line) => line.startsWith('began ')).map((line) => line.split(' ')[1])

describe.skipIf(!installed(MOTO, '.ci/install-moto'))('sqsConsumer', () => {
  let sqs
  beforeAll(async () => {
    sqs = await startSqs()
  })
  afterAll(() => sqs?.stop())

  async function createQueue(attributes, server = sqs) {
    return { adapter, ...(await server.createQueue({ VisibilityTimeout: '600', ...attributes })) }
  }

  sharedSuite('as every adapter', async (_, { quickRetry }) => {
    const queue = await createQueue(quickRetry && { VisibilityTimeout: '3' })
    return { ...queue, unsettled: () => queue.counts().then(({ visible, hidden }) => visible + hidden) }
  })

  describe.concurrent('at the stop', () => {
    test('a poll fits a grace period of 10 s on a queue set to 20 s, and what it brings late is made visible', async (t) => {
      const queue = await createQueue({ ReceiveMessageWaitTimeSeconds: '20' })
      const [polled, sent] = [deferred(), deferred()]
      const proxy = await startSqsProxy(t, sqs.url, ({ action, input }) => {
        if (action === 'ReceiveMessage') return polled.resolve(input) ?? sent.promise
      })
      const worker = startWorker(t, queue, { ...proxy.env, LAMEDUCK_GRACE_PERIOD: '10s' })
      t.expect((await polled.promise).WaitTimeSeconds).toBe(1)
      const stopped = worker.stop(10_000)
      await worker.phase('announce')
      await queue.send(['quick-0']).then(sent.resolve)

      t.expect(await stopped).toMatchObject({ code: 0, counts: { finished: 0, released: 1 } })
      t.expect(await queue.counts()).toEqual({ visible: 1, hidden: 0 })
    })

    test('messages that were fetched but not started are visible again while a handler still runs', async (t) => {
      const queue = await createQueue(FIFO)
      await queue.send(['hangs-a0', 'quick-a1', 'quick-a2'], inGroup)
      const worker = startWorker(t, queue, { LAMEDUCK_GRACE_PERIOD: '60s' })
      await worker.began('hangs-a0')
      await worker.signal()

      await waitFor(async () => t.expect(await queue.counts()).toEqual({ visible: 2, hidden: 1 }))
      t.expect(began(worker)).toEqual(['hangs-a0'])
    })

    test('three deletes do not wait for a batch of ten to fill', async (t) => {
      const queue = await createQueue()
      await queue.send(Array.from({ length: 10 }, (_, index) => `${index < 3 ? 'held' : 'hangs'}-${index}`))
      const worker = startWorker(t, queue, { CONCURRENCY: '10', LAMEDUCK_GRACE_PERIOD: '60s' })
      await worker.line(/^began \S+ 10$/)
      await worker.signal()

      await waitFor(async () => t.expect(await queue.counts()).toEqual({ visible: 0, hidden: 7 }))
    })
  })

  describe.concurrent('entries that fail inside HTTP 200', () => {
    /** Has moto refuse the last entry of a batch, `times` times. */
    function spoil(t, spoiled, times) {
      let left = times
      return startSqsProxy(t, sqs.url, ({ action, input, forward }) => {
        if (action !== spoiled || left-- <= 0) return
        return forward({
          ...input,
          Entries: input.Entries.with(-1, { ...input.Entries.at(-1), ReceiptHandle: 'stale' }),
        })
      })
    }

    test('a failed delete is sent again, alone', async (t) => {
      const queue = await createQueue()
      await queue.send(['a', 'b', 'c'])
      const { env, inputsOf } = await spoil(t, 'DeleteMessageBatch', 1)
      const worker = run(t, process.execPath, ['examples/sqs.js'], { env: { ...queue.env, ...env } })
      await waitFor(async () => t.expect(await queue.counts()).toEqual(EMPTY))
      await worker.signal()

      t.expect((await worker.exited).code).toBe(0)
      t.expect(worker.report().components[queue.name]).toMatchObject({ finished: 3, acknowledged: 3 })
      t.expect(inputsOf('DeleteMessageBatch').map(({ Entries }) => Entries.length)).toEqual([3, 1])
    })

    test('a failed release is sent again', async (t) => {
      const queue = await createQueue(FIFO)
      await queue.send(['held-a0', 'quick-a1', 'quick-a2'], inGroup)
      const worker = startWorker(t, queue, (await spoil(t, 'ChangeMessageVisibilityBatch', 1)).env)
      await worker.began('held-a0')

      t.expect((await worker.stop()).code).toBe(0)
      await waitFor(async () => t.expect(await queue.counts()).toEqual({ visible: 2, hidden: 0 }))
    })

    test('a delete that keeps failing is reported with its reason, and not counted', async (t) => {
      const queue = await createQueue()
      await queue.send(['held-0'])
      const worker = startWorker(t, queue, (await spoil(t, 'DeleteMessageBatch', Number.POSITIVE_INFINITY)).env)
      await worker.began('held-0')
      const { code, counts, report } = await worker.stop()

      t.expect([code, counts.finished, counts.acknowledged]).toEqual([1, 1, 0])
      t.expect(report.failed[0].message).toMatch(/no confirmation came for 1 message,.*ReceiptHandleIsInvalid/)
    })
  })

  describe.concurrent('order and failure', () => {
    test('a FIFO group runs in order, and a failure holds back the rest of that group only', async (t) => {
      const queue = await createQueue({ ...FIFO, VisibilityTimeout: '3' })
      await queue.send(['quick-a0', 'throws-a1', 'quick-a2', 'quick-b0', 'quick-b1'], inGroup)
      const first = startWorker(t, queue, { CONCURRENCY: '10' })
      await Promise.all([first.done('quick-b1'), first.line(/failed on message/)])
      await first.stop()
      t.expect(began(first)).not.toContain('quick-a2')
      t.expect(first.lines.indexOf('done quick-a0')).toBeLessThan(
        first.lines.findIndex((line) => /^began throws/.test(line)),
      )

      const second = startWorker(t, queue, { CURED: 'true' })
      await second.done('quick-a2')
      t.expect(began(second)).toEqual(['throws-a1', 'quick-a2'])
    })

    test('the messages behind a failing one in a FIFO group do not follow it to the dead-letter queue', async (t) => {
      const dead = await createQueue(FIFO)
      const { Attributes } = await sqs.client.getQueueAttributes({ QueueUrl: dead.url, AttributeNames: ['QueueArn'] })
      const RedrivePolicy = JSON.stringify({ deadLetterTargetArn: Attributes.QueueArn, maxReceiveCount: 2 })
      const queue = await createQueue({ ...FIFO, VisibilityTimeout: '2', RedrivePolicy })
      await queue.send(['throws-a0', 'quick-a1', 'quick-a2', 'quick-b0'], inGroup)
      const worker = startWorker(t, queue, { CONCURRENCY: '10' })
      await waitFor(async () => t.expect(await queue.counts()).toEqual(EMPTY))

      t.expect(began(worker).filter((body) => body.includes('-a'))).toEqual([
        'throws-a0',
        'throws-a0',
        'quick-a1',
        'quick-a2',
      ])
      t.expect(began(worker)).toContain('quick-b0')
    })

    test('a message carries its attributes, and a group id on a standard queue imposes no order', async (t) => {
      const queue = await createQueue()
      const MessageAttributes = { tenant: { DataType: 'String', StringValue: 'acme' } }
      await queue.send(['a', 'b'], () => ({ MessageAttributes, MessageGroupId: 'acme' }))
      const life = createLifecycle({ signals: false, logger: { info() {}, warn() {}, error() {} } })
      t.onTestFinished(() => life.shutdown())
      const messages = []
      const both = deferred()
      function handle(message) {
        if (messages.push(message) === 2) both.resolve()
        return both.promise
      }
      life.add(sqsConsumer({ client: sqs.client, queueUrl: queue.url, concurrency: 2, handle }))
      await life.start()
      await both.promise

      const Attributes = { ApproximateReceiveCount: '1', MessageGroupId: 'acme' }
      t.expect(messages[0]).toMatchObject({ Body: 'a', MessageAttributes, Attributes })
    })

    test('a message that keeps failing waits out its visibility timeout, and reaches the dead-letter queue', async (t) => {
      const dead = await createQueue()
      const { Attributes } = await sqs.client.getQueueAttributes({ QueueUrl: dead.url, AttributeNames: ['QueueArn'] })
      const RedrivePolicy = JSON.stringify({ deadLetterTargetArn: Attributes.QueueArn, maxReceiveCount: 2 })
      const queue = await createQueue({ VisibilityTimeout: '2', RedrivePolicy })
      await queue.send(['throws-0'])
      const proxy = await startSqsProxy(t, sqs.url)
      const worker = startWorker(t, queue, proxy.env)
      await waitFor(async () => t.expect(Object.values(await dead.counts())).toContain(1))

      t.expect(began(worker)).toEqual(['throws-0', 'throws-0'])
      t.expect(proxy.inputsOf('ChangeMessageVisibilityBatch')).toEqual([])
      t.expect(proxy.inputsOf('GetQueueAttributes')).toHaveLength(1)
    })
  })

  describe.concurrent('when SQS fails', () => {
    test('an outage, even at start-up, is logged and retried, and does not block the exit', async (t) => {
      const queue = await createQueue()
      await queue.send(['quick-0'])
      let down = true
      const proxy = await startSqsProxy(t, sqs.url, () => (down ? Promise.reject(new Error('down')) : undefined))
      const worker = startWorker(t, queue, proxy.env)
      const warnings = () => worker.logs().filter(({ msg }) => /cannot receive.*trying again/.test(msg)).length
      await worker.line(/cannot receive/)
      down = false
      await waitFor(async () => t.expect(await queue.counts()).toEqual(EMPTY))
      const before = warnings()
      down = true
      await waitFor(() => t.expect(warnings()).toBeGreaterThan(before))

      t.expect(await worker.stop()).toMatchObject({ code: 0, counts: { acknowledged: 1 } })
    })

    test('a server that comes back without the queue stops the service', async (t) => {
      const own = await startSqs()
      t.onTestFinished(own.stop)
      const queue = await createQueue({}, own)
      await queue.send(['quick-0'])
      const worker = startWorker(t, queue)
      await waitFor(async () => t.expect(await queue.counts()).toEqual(EMPTY))
      await own.restart()

      t.expect((await worker.exited).code).toBe(1)
      t.expect(worker.report().failed[0].message).toContain(`There is no queue at ${queue.url}`)
    })

    test.for([
      ['a denied lookup', 'GetQueueAttributes', '600', /denied.*give the option visibilityTimeout/],
      ['a denied receive', 'ReceiveMessage', '600', /denied.*Allow sqs:ReceiveMessage/],
      ['a queue that hides nothing', undefined, '0', /has no visibility timeout/],
    ])('%s stops the service, and names the fix', async ([, denied, VisibilityTimeout, message], t) => {
      const proxy = await startSqsProxy(t, sqs.url, ({ action }) => (action === denied ? DENIED : undefined))
      const worker = startWorker(t, await createQueue({ VisibilityTimeout }), proxy.env)

      t.expect((await worker.exited).code).toBe(1)
      t.expect(worker.report().failed[0].message).toMatch(message)
    })

    test("visibilityTimeout spares the lookup, and overrides the queue's own", async (t) => {
      const queue = await createQueue()
      await queue.send(['throws-0'])
      const proxy = await startSqsProxy(t, sqs.url)
      const worker = startWorker(t, queue, { ...proxy.env, VISIBILITY_TIMEOUT: '1s' })

      await waitFor(() => t.expect(began(worker).length).toBeGreaterThan(1))
      t.expect(proxy.inputsOf('GetQueueAttributes')).toEqual([])
    })
  })

  test.for([
    [{ client: {} }, /needs "client"/],
    [{ queueUrl: undefined }, /queueUrl is undefined/],
    [{ queueUrl: 'arn:aws:sqs:us-east-1:1:orders' }, /not its name or ARN/],
    [{ handle: undefined }, /sqsConsumer needs the function "handle"/],
    [{ concurrency: 0 }, /concurrency is 0/],
    [{ visibilityTimeout: 30 }, /is 30ms.*A number counts milliseconds/],
    [{ visibilityTimeout: '13h' }, /from 1s to 12h/],
    [{ batchSize: 10 }, /no option "batchSize"/],
  ])('%o is refused', ([mistake, message], t) => {
    const options = { client: sqs.client, queueUrl: `${sqs.url}/1/orders`, handle() {} }
    t.expect(() => sqsConsumer({ ...options, ...mistake })).toThrow(message)
  })
})
