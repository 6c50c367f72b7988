import { join } from 'node:path'
import { describe, test } from 'vitest'
import { installed } from '../support/programs.js'
import { ROOT } from '../support/service.js'
import { createTopic, eventually, hasBroker, kafkaSuite } from './kafka-suite.js'
import { startWorker } from './shared-suite.js'

const built = installed(join(ROOT, '.tools/confluent'), '.ci/install-confluent')

describe.skipIf(!built || !hasBroker()).concurrent("Confluent's client", () => {
  kafkaSuite('confluent')

  test('the client polls, and so can see a rebalance, after each slow handler, and no partition starves', async (t) => {
    const queue = await createTopic(t, 'confluent', { FETCH_ALL: 'true' })
    await queue.send(Array.from({ length: 40 }, (_, index) => `slow-${index}`))
    const worker = startWorker(t, queue, { SLOW_MS: '2100', CONCURRENCY: '1', SHOW_POLLS: 'true' })
    const began = () => worker.lines.filter((line) => line.startsWith('began ')).map((line) => line.split(' ')[1])
    await Promise.all(['slow-0', 'slow-1', 'slow-2', 'slow-3'].map(worker.began))
    t.expect(worker.lines.join('\n')).not.toMatch(/^done .*\nbegan /m)
    // A partition that is fetched late may miss a turn. One that starved would wait for another's ten messages.
    t.expect(began().length).toBeLessThan(10)
  })

  test('a batch that is longer than the rebalance timeout gets no member evicted, and repeats nothing', async (t) => {
    const queue = await createTopic(t, 'confluent', { FETCH_ALL: 'true' })
    const sent = Array.from({ length: 80 }, (_, index) => `slow-${index}`)
    await queue.send(sent)
    const worker = startWorker(t, queue, { SLOW_MS: '700', REBALANCE_MS: queue.env.SESSION_MS })
    await eventually(async () => t.expect(await queue.unsettled()).toBe(0))
    await worker.stop()
    t.expect(worker.lines.filter((line) => /maximum poll interval|cannot commit/i.test(line))).toEqual([])
    t.expect(worker.lines.filter((line) => line.startsWith('done '))).toHaveLength(sent.length)
  })
})
