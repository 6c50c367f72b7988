import { mkdirSync, readdirSync, readFileSync } from 'node:fs'
import { join } from 'node:path'
import { describe, test } from 'vitest'
import { fixture, quickDrill, scratchFolder } from './support.js'

const linesOf = (cwd, file) => readFileSync(join(cwd, file), 'utf8').trim().split('\n')

async function drillOrders(context, faults, options) {
  const cwd = scratchFolder(context)
  const result = await quickDrill({
    command: fixture('orders.js', ...faults),
    cwd,
    requests: [{ method: 'POST', path: '/orders/{id}' }],
    effects: ['cat orders'],
    warmUp: 1200,
    settle: 2000,
    ...options,
  })
  return { ...result, cwd }
}

describe.concurrent('under SIGKILL, a service', () => {
  test('that writes once and then answers loses nothing, and each request is retried', async (context) => {
    const { expect } = context
    const { verdict, requests, retries, effects, crashes, cwd } = await drillOrders(context, [], {
      kills: 2,
      settle: 0,
    })
    expect({ verdict, failed: requests.failed }).toEqual({ verdict: 'pass', failed: 0 })
    expect(effects).toEqual({ acknowledged: linesOf(cwd, 'orders').length, lost: 0, duplicated: 0 })
    expect(retries).toBeGreaterThan(0)
    expect(crashes.map(({ replica }) => replica.exit)).toEqual(['SIGKILL', 'SIGKILL'])
    for (const { inFlight } of crashes) expect(inFlight).toBeGreaterThan(0)
    // The next kill may take an earlier successor before its first answer.
    expect(crashes[1].recoveredAfter).toBeGreaterThan(0)
  })

  test('that answers before it writes loses ids', async (context) => {
    const { verdict, effects, cwd } = await drillOrders(context, ['orders-after-answer'], { kills: 1 })
    context.expect(verdict).toBe('fail')
    context.expect(effects).toMatchObject({ lost: effects.acknowledged - linesOf(cwd, 'orders').length, duplicated: 0 })
  })

  test('with no idempotency duplicates ids', async (context) => {
    const { verdict, effects, cwd } = await drillOrders(context, ['not-idempotent'], {
      kills: 1,
      replicas: 2,
      settle: 0,
    })
    const orders = linesOf(cwd, 'orders')
    context.expect(verdict).toBe('fail')
    context.expect(effects).toMatchObject({ lost: 0, duplicated: orders.length - new Set(orders).size })
  })

  test('is judged by each effects command apart', async (context) => {
    const options = { kills: 1, effects: ['cat orders', 'cat mails'] }
    const { timeline, effects, cwd } = await drillOrders(context, ['mails-after-answer'], options)
    const [orders, mails] = timeline.effects.commands
    context.expect([orders.lost.count, mails.lost.count]).toEqual([0, effects.lost])
    context.expect(linesOf(cwd, 'orders')).toContain(mails.lost.examples[0])
    context.expect(linesOf(cwd, 'mails')).not.toContain(mails.lost.examples[0])
  })
})

describe.concurrent('effects', () => {
  test('that trail their answers survive a graceful rollout, and are waited for', async (context) => {
    const { verdict, effects, requests } = await drillOrders(context, ['orders-after-answer'])
    context.expect(effects).toEqual({ acknowledged: requests.sent, lost: 0, duplicated: 0 })
    context.expect(verdict).toBe('pass')
  })

  test("are read past a BOM, CRLF, blank lines, quotes, a header row and another run's ids", async (context) => {
    const earlier = await drillOrders(context, [], { rounds: 0, settle: 0 })
    const others = join(earlier.cwd, 'orders')
    const untidy = `printf '\\357\\273\\277'; sed 's/.*/ "&"\\r\\n\\r/' orders; echo id; cat ${others} ${others}`
    const { effects, requests, timeline } = await drillOrders(context, [], { rounds: 0, settle: 0, effects: [untidy] })
    context.expect(effects).toEqual({ acknowledged: requests.sent, lost: 0, duplicated: 0 })
    context.expect(timeline.effects.commands[0].foreignLines).toBe(1 + 2 * earlier.requests.sent)
  })

  test('that cannot be listed end the drill, with the output of their command', async (context) => {
    const drill = drillOrders(context, [], { rounds: 0, effects: ['echo no such table >&2; exit 4'] })
    await context.expect(drill).rejects.toMatchObject({
      code: 'LAMEDUCK_DRILL_CANNOT_RUN',
      message: context.expect.stringMatching(/effects.*code 4/s),
      output: context.expect.stringContaining('no such table'),
    })
  })
})

describe.concurrent('a worker', () => {
  async function drillWorker(context, traits, options) {
    const cwd = scratchFolder(context)
    for (const name of ['queue', 'taken', 'done']) mkdirSync(join(cwd, name))
    const result = await quickDrill({
      command: fixture('worker.js', ...traits),
      cwd,
      feed: ': > queue/{id}',
      effects: ['ls done'],
      // Arrivals are random. At a lower rate, a worker is now and then idle at its stop, and has nothing to drop.
      rate: 20,
      warmUp: 2500,
      settle: 2500,
      ...options,
    })
    return { ...result, dropped: readdirSync(join(cwd, 'taken')).length }
  }

  test.for([
    ['that finishes its messages passes a rollout', ['acks-first', 'finishes'], 0, 'pass'],
    ['that drops its messages fails a rollout', ['acks-first'], 0, 'fail'],
    ['that depends on its handler fails a crash', ['acks-first', 'finishes'], 1, 'fail'],
    ['that acknowledges last passes a crash', [], 1, 'pass'],
  ])('%s', async ([, traits, kills, expected], context) => {
    const { verdict, effects, dropped } = await drillWorker(context, traits, { kills })
    context.expect({ verdict, lost: effects.lost }).toEqual({ verdict: expected, lost: dropped })
  })
})
