import { randomUUID } from 'node:crypto'
import { Kafka, logLevel, Partitioners } from 'kafkajs'
import { describe, test, vi } from 'vitest'
import { installed } from '../support/programs.js'
import { startKafka } from '../support/servers/kafka.js'
import { sharedSuite, startWorker } from './shared-suite.js'

const PARTITIONS = 4
export const realBrokers = process.env.KAFKA_BROKERS
export const hasBroker = () => Boolean(realBrokers) || installed('kcat', 'apt-get install kcat')
export const eventually = (check) => vi.waitFor(check, { timeout: 40_000, interval: 100 })
const ids = (kind, count) => Array.from({ length: count }, (_, index) => `${kind}-${index}`)
const done = ({ lines }) => lines.filter((line) => line.startsWith('done ')).map((line) => line.slice(5))

/** A new topic and group, on a mock of their own unless KAFKA_BROKERS names a cluster. */
export async function createTopic(t, client, env = {}) {
  const mock = realBrokers ? undefined : await startKafka()
  const brokers = realBrokers ?? mock.url
  const topic = `lameduck-${randomUUID()}`
  const kafka = new Kafka({ brokers: brokers.split(','), logLevel: logLevel.NOTHING })
  const admin = kafka.admin()
  const producer = kafka.producer({ createPartitioner: Partitioners.DefaultPartitioner })
  t.onTestFinished(async () => {
    await (mock ? mock.stop() : admin.deleteTopics({ topics: [topic] }))
    await Promise.all([admin.disconnect(), producer.disconnect()])
  })
  await Promise.all([admin.connect(), producer.connect()])
  if (!mock) await admin.createTopics({ topics: [{ topic, numPartitions: PARTITIONS }] })
  let sent = 0
  async function committed() {
    const [{ partitions }] = await admin.fetchOffsets({ groupId: topic, topics: [topic] })
    return partitions.sort((a, b) => a.partition - b.partition).map(({ offset }) => Number(offset))
  }
  return {
    mock,
    committed,
    adapter: new URL('fixtures/kafka.js', import.meta.url).href,
    // The mock's joins take nearly as long as the session timeout. A real broker allows none under 6 s.
    env: {
      ...env,
      KAFKA_CLIENT: client,
      KAFKA_BROKERS: brokers,
      KAFKA_TOPIC: topic,
      KAFKA_GROUP: topic,
      SESSION_MS: mock ? '4000' : '6000',
    },
    send: (values) =>
      producer.send({ topic, messages: values.map((value) => ({ value, partition: sent++ % PARTITIONS })) }),
    unsettled: async () => (await committed()).reduce((left, offset) => left - Math.max(offset, 0), sent),
  }
}

export function kafkaSuite(client) {
  sharedSuite(`kafkaConsumer on ${client}`, (t) => createTopic(t, client, { FETCH_ALL: 'true' }), {
    overlap: false,
    // The first fetch of Confluent's client may hold one partition, and the next waits for that partition's handler.
    surelyAtOnce: client === 'confluent' ? 1 : 4,
    timeout: 180_000,
  })

  describe.concurrent(`partitions on ${client}`, () => {
    test('a failure holds its partition and no other, each runs in order, and the rest is lag', async (t) => {
      const queue = await createTopic(t, client)
      await queue.send(ids('quick', 16).with(4, 'throws-4'))
      const worker = startWorker(t, queue, { CONCURRENCY: '1' })
      await eventually(async () => t.expect(await queue.committed()).toEqual([1, 4, 4, 4]))
      const { code, counts } = await worker.stop()

      const numbers = done(worker).map((id) => Number(id.split('-')[1]))
      const byPartition = [0, 1, 2, 3].map((partition) => numbers.filter((number) => number % PARTITIONS === partition))
      t.expect(byPartition.map(String)).toEqual(['0', '1,5,9,13', '2,6,10,14', '3,7,11,15'])
      t.expect({ code, ...counts }).toMatchObject({ code: 0, finished: 13, acknowledged: 13, lag: 3 })
    })

    test('a message that fails while others succeed is set aside, and its partition goes on', async (t) => {
      const queue = await createTopic(t, client)
      await queue.send(ids('quick', 8).with(0, 'throws-0'))
      const worker = startWorker(t, queue, { SET_ASIDE: 'true' })
      await eventually(async () => {
        await queue.send(ids('quick', 4))
        t.expect(worker.lines).toContain('aside throws-0')
      })
      await eventually(async () => t.expect(await queue.unsettled()).toBe(0))
      t.expect(await worker.stop()).toMatchObject({ code: 0, counts: { setAside: 1 } })
    })

    test('a message that fails with no other partition at work is kept, and the log says why', async (t) => {
      const queue = await createTopic(t, client)
      await queue.send(['throws-0'])
      const worker = startWorker(t, queue, { SET_ASIDE: 'true' })
      await worker.line(/cannot go on in \S+\[0\]: offset 0 has failed 3 times.*another partition.*catch that error/)
      t.expect(await worker.stop()).toMatchObject({ code: 0, counts: { setAside: 0, acknowledged: 0 } })
    })

    test('a commit that a rebalance rejects does not end the consumer, and nothing is lost', async (t) => {
      const queue = await createTopic(t, client)
      const sent = ids('slow', 120)
      await queue.send(sent)
      const first = startWorker(t, queue, { SLOW_MS: '200' })
      await first.line(/^done /)
      const second = startWorker(t, queue, { SLOW_MS: '20' })
      if (queue.mock) await first.line(/cannot commit \d+ message/)
      await second.line(/^done /)
      await eventually(async () => t.expect(await queue.unsettled()).toBe(0))
      const before = done(first).length
      await queue.send(ids('quick', 4))
      await eventually(async () => t.expect(await queue.unsettled()).toBe(0))

      t.expect(await first.stop()).toMatchObject({ code: 0, report: { reason: 'SIGTERM' } })
      t.expect(done(first).length).toBeGreaterThan(before)
      t.expect(new Set([...done(first), ...done(second)])).toEqual(new Set([...sent, ...ids('quick', 4)]))
    })

    test.skipIf(realBrokers)('an outage is logged, and consumption resumes after it', async (t) => {
      const queue = await createTopic(t, client)
      await queue.send(['quick-0'])
      const worker = startWorker(t, queue)
      await eventually(async () => t.expect(await queue.unsettled()).toBe(0))
      queue.mock.freeze()
      await worker.line(/cannot consume|session timed out/)
      queue.mock.thaw()
      await queue.send(['quick-1'])
      await worker.done('quick-1')
      await eventually(async () => t.expect(await queue.unsettled()).toBe(0))
      t.expect((await worker.stop()).code).toBe(0)
    })

    test.skipIf(realBrokers)(
      'a commit that gets no answer is not counted, and the exit comes before SIGKILL',
      async (t) => {
        const queue = await createTopic(t, client)
        await queue.send(['held-0'])
        const worker = startWorker(t, queue, { LAMEDUCK_GRACE_PERIOD: '4s', SESSION_MS: '30000' })
        await worker.began('held-0')
        queue.mock.freeze()
        const { code, counts, report } = await worker.stop(4000)

        t.expect(counts).toMatchObject({ finished: 1, acknowledged: 0 })
        t.expect(report.failed).toMatchObject([
          { message: t.expect.stringMatching(/no confirmation came for 1 message,/) },
        ])
        t.expect(code).toBe(1)
      },
    )

    test.skipIf(realBrokers)('a broker that is gone does not block the exit of an idle consumer', async (t) => {
      const queue = await createTopic(t, client)
      await queue.send(['quick-0'])
      const worker = startWorker(t, queue, { LAMEDUCK_GRACE_PERIOD: '4s', SESSION_MS: '30000' })
      await eventually(async () => t.expect(await queue.unsettled()).toBe(0))
      await queue.mock.stop()
      t.expect((await worker.stop(4000)).report.components.kafka.finished).toBe(1)
      t.expect((await worker.exited).signal).toBe(null)
    })
  })
}
