import { setTimeout as sleep } from 'node:timers/promises'
import { describe, test, vi } from 'vitest'
import { run } from '../support/service.js'

const ids = (kind, count, from = 0) => Array.from({ length: count }, (_, index) => `${kind}-${from + index}`)
const printed = (workers, word) => {
  return workers.flatMap(({ lines }) =>
    lines.filter((line) => line.startsWith(`${word} `)).map((line) => line.split(' ')[1]),
  )
}

/** Runs fixtures/worker.js on a queue. `adapter` is a module that exports `addConsumer(life, { concurrency, handle })`. */
export function startWorker(t, { adapter, env: queueEnv }, env = {}) {
  const worker = run(t, process.execPath, ['test/consumers/fixtures/worker.js'], {
    env: { ADAPTER: adapter, CONCURRENCY: '4', LAMEDUCK_GRACE_PERIOD: '20s', ...queueEnv, ...env },
  })
  return {
    ...worker,
    began: (id) => worker.line(new RegExp(`^began ${id} `)),
    done: (id) => worker.line(`done ${id}`),
    /** Resolves to the exit code, the report and the consumer's entry in it. */
    async stop(killAfter = 20_000) {
      await worker.signal('SIGTERM', { killAfter })
      const { code } = await worker.exited
      const report = worker.report()
      return { code, report, counts: Object.values(report?.components ?? {}).find((entry) => 'abandoned' in entry) }
    },
  }
}

/**
 * What every adapter must do. `createQueue(t, { quickRetry })` makes an empty queue, and resolves to:
 *
 * - `adapter` and `env`, for `startWorker`;
 * - `send(ids)`, which spreads them so that four in a row can run at once;
 * - `unsettled()`, the number of messages that the broker still has, waiting or hidden.
 *
 * A message that is left hidden must stay so for longer than any test, unless `quickRetry` asks for a short lease.
 * With `overlap: false`, one worker runs at a time. `surelyAtOnce` is how many handlers a new worker is sure to start
 * while none of them returns.
 */
export function sharedSuite(name, createQueue, { overlap = true, surelyAtOnce = 4, timeout = 120_000 } = {}) {
  const waitFor = (check) => vi.waitFor(check, { timeout: timeout - 10_000, interval: 100 })
  const drained = (t, queue) => waitFor(async () => t.expect(await queue.unsettled()).toBe(0))

  /** Replaces the worker again and again under load. Resolves to the ids sent, and those handled. */
  async function churn(t, queue, rounds, end) {
    const sent = []
    const workers = []
    const ending = []
    for (let round = 0; round < rounds; round++) {
      const batch = ids('quick', 24, sent.length)
      sent.push(...batch)
      await queue.send(batch)
      const worker = startWorker(t, queue)
      workers.push(worker)
      await worker.line(/^done /)
      const ended = end(worker)
      ending.push(ended)
      if (!overlap) await ended
    }
    await Promise.all(ending)
    const last = startWorker(t, queue)
    await waitFor(() => t.expect(new Set(printed([...workers, last], 'done')).size).toBe(sent.length))
    await drained(t, queue)
    await last.ready()
    await last.stop()
    return { sent, handled: printed([...workers, last], 'done') }
  }

  describe.concurrent(name, { timeout }, () => {
    test('across 20 SIGTERMs under load, no message is lost, handled twice or left hidden', async (t) => {
      const { sent, handled } = await churn(t, await createQueue(t, {}), 20, async (worker) => {
        const { code, counts } = await worker.stop()
        t.expect([code, counts.acknowledged]).toEqual([0, printed([worker], 'done').length])
      })
      t.expect(handled.sort()).toEqual(sent.sort())
    })

    test('across SIGKILLs, no message is lost', async (t) => {
      const { sent, handled } = await churn(t, await createQueue(t, { quickRetry: true }), 3, (worker) => {
        worker.child.kill('SIGKILL')
        return worker.exited
      })
      t.expect(new Set(handled)).toEqual(new Set(sent))
    })

    test('running handlers finish and are acknowledged, and nothing starts after the signal', async (t) => {
      const queue = await createQueue(t, {})
      await queue.send(ids('held', 12))
      const worker = startWorker(t, queue)
      await worker.line(new RegExp(`^began \\S+ ${surelyAtOnce}$`))
      const { code, counts } = await worker.stop()
      const began = printed([worker], 'began').length

      t.expect(code).toBe(0)
      t.expect(began).toBeLessThanOrEqual(4)
      t.expect(counts).toMatchObject({ inFlightAtSignal: began, finished: began, acknowledged: began, abandoned: 0 })
      await waitFor(async () => t.expect(await queue.unsettled()).toBe(12 - began))
    })

    test('an idle consumer exits cleanly inside a grace period of 10 s', async (t) => {
      const queue = await createQueue(t, {})
      await queue.send(['quick-0'])
      const worker = startWorker(t, queue, { LAMEDUCK_GRACE_PERIOD: '10s' })
      await worker.done('quick-0')
      t.expect(await worker.stop(10_000)).toMatchObject({ code: 0, report: { aborted: [] } })
    })

    test('a message whose handler throws comes again, with no hot loop', async (t) => {
      const queue = await createQueue(t, { quickRetry: true })
      await queue.send(['throws-0'])
      const worker = startWorker(t, queue)
      await waitFor(() => t.expect(printed([worker], 'began').length).toBeGreaterThan(1))
      await sleep(1000)
      const { code, counts } = await worker.stop()

      t.expect(printed([worker], 'began').length).toBeLessThan(10)
      t.expect([code, counts.acknowledged]).toEqual([0, 0])
      await startWorker(t, queue, { CURED: 'true' }).done('throws-0')
    })

    test.for([
      ['never returns', 'hangs-0', 1],
      ['returns only when it is aborted', 'swallows-0', 0],
    ])(
      'a handler that %s is named and not acknowledged, and the exit comes before SIGKILL',
      async ([, id, exit], t) => {
        const queue = await createQueue(t, { quickRetry: true })
        await queue.send([id])
        const worker = startWorker(t, queue, { LAMEDUCK_GRACE_PERIOD: '8s' })
        await worker.began(id)
        const { code, report, counts } = await worker.stop(8000)

        t.expect([code, report.lost.length > 0]).toEqual([exit, exit === 1])
        t.expect(report.aborted.some(({ work }) => work !== 'finish')).toBe(true)
        t.expect(counts).toMatchObject({ finished: 0, acknowledged: 0, abandoned: 1 })
        await startWorker(t, queue, { CURED: 'true' }).done(id)
      },
    )

    test('a handler that outlasts its lease, also during the stop, runs once', async (t) => {
      const queue = await createQueue(t, { quickRetry: true })
      await queue.send(['slow-0'])
      const first = startWorker(t, queue, { SLOW_MS: '7000' })
      await first.began('slow-0')
      const rivals = overlap ? [startWorker(t, queue, { CURED: 'true' })] : []

      t.expect(await first.stop()).toMatchObject({ code: 0, counts: { acknowledged: 1 } })
      await drained(t, queue)
      t.expect(printed([first, ...rivals], 'began')).toEqual(['slow-0'])
    })
  })
}
