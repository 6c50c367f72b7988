import { once } from 'node:events'
import { setTimeout as sleep } from 'node:timers/promises'
import { afterEach, describe, expect, test, vi } from 'vitest'
import { deferred } from '../common/wait.js'
import { createLifecycle } from '../lifecycle/lifecycle.js'
import { cron } from './cron.js'
import { every } from './every.js'
import { retry } from './retry.js'

const create = (options) => createLifecycle({ signals: false, logger: false, gracePeriod: '5s', ...options })
const boom = () => Promise.reject(new Error('boom'))
afterEach(() => vi.useRealTimers())

describe('every', () => {
  test('runs never overlap, and go on after one that throws', async () => {
    const errors = []
    const life = create({ logger: { info() {}, warn() {}, error: (_, message) => errors.push(message) } })
    const events = []
    const third = deferred()
    async function run() {
      if (events.push('begin') === 5) third.resolve()
      await sleep(15)
      if (events.push('end') === 2) await boom()
    }
    life.add(every('prune', 1, run))
    await life.start()
    await third.promise
    const report = await life.shutdown()
    await sleep(20)
    expect(events.join(' ')).toBe('begin end begin end begin end')
    expect(errors).toEqual(['prune failed: boom'])
    expect(report).toMatchObject({ exitCode: 0, components: { prune: { inFlightAtSignal: 1, runs: 3, failed: 1 } } })
  })

  test('a run sees both signals, and obeying one is no failure', async () => {
    const life = create({ gracePeriod: '1s' })
    const began = deferred()
    const seen = []
    async function run({ stopping, aborting, timeLeft }) {
      began.resolve()
      await once(stopping, 'abort')
      seen.push(aborting.aborted, timeLeft() < 1000)
      await sleep(60_000, undefined, { signal: aborting })
    }
    life.add(every('sync', '1h', run, { immediately: true }))
    await life.start()
    await began.promise
    expect(await life.shutdown()).toMatchObject({
      aborted: [{ component: 'sync' }],
      components: { sync: { failed: 0 } },
    })
    expect(seen).toEqual([false, true])
  })

  test('an interval beyond what a timer can hold does not fire at once', async () => {
    const life = create()
    life.add(every('yearly', '365d', () => {}))
    await life.start()
    await sleep(20)
    expect((await life.shutdown()).components.yearly.runs).toBe(0)
  })

  test('mistakes are refused', () => {
    expect(() => every('a', '5', () => {})).toThrow(/interval of "a" is '5', which has no unit/)
    expect(() => every('a', 0, () => {})).toThrow(/1ms or more/)
    expect(() => every('5m', () => {})).toThrow(/every\('prune', '5m', fn\)/)
  })
})

describe('cron', () => {
  test.for([
    ['Asia/Tokyo', '2027-01-01T23:59:59.950Z', '2027-01-02T00:00:00.000Z'],
    ['Europe/Berlin', '2027-03-28T06:59:59.950Z', '2027-03-28T07:00:00.000Z'],
  ])('nine o’clock comes in %s, daylight saving included', async ([timezone, now, due]) => {
    vi.useFakeTimers({ toFake: ['Date'], now: new Date(now), shouldAdvanceTime: true, advanceTimeDelta: 5 })
    const life = create()
    const ran = deferred()
    life.add(cron('report', '0 9 * * *', ran.resolve, { timezone }))
    await life.start()
    expect((await ran.promise).scheduledAt.toISOString()).toBe(due)
    expect((await life.shutdown()).components.report.runs).toBe(1)
  })

  test.for([
    ['every day', undefined, /"every day", is not valid/],
    ['0 0 30 2 *', undefined, /never comes due/],
    ['0 9 * * *', 'Mars/Olympus', /in Mars\/Olympus, is not valid/],
  ])('%s in %s is refused at creation', ([expression, timezone, message]) => {
    expect(() => cron('report', expression, () => {}, { timezone })).toThrow(message)
  })
})

describe('retry', () => {
  test('tries until it succeeds, until the attempts are spent, or until an error is final', async () => {
    expect(await retry(({ attempt }) => (attempt < 3 ? boom() : attempt), { delay: 1 })).toBe(3)
    const [spent, final] = [vi.fn(boom), vi.fn(boom)]
    await expect(retry(spent, { delay: 1, attempts: 4 })).rejects.toThrow('boom')
    await expect(retry(final, { retryIf: () => false })).rejects.toThrow('boom')
    expect([spent.mock.calls.length, final.mock.calls.length]).toEqual([4, 1])
  })

  test("a loop's retries end at the signal, and a request's go on", async () => {
    const life = create()
    await life.start()
    const inLoop = retry(boom, { signal: life.stopping, delay: '1h' }).catch((error) => error)
    const inRequest = life.track(
      retry(({ attempt }) => (attempt < 3 ? boom() : 'paid'), { signal: life.aborting, delay: 10 }),
    )
    await life.shutdown()
    expect(await inLoop).toBe(life.stopping.reason)
    expect(await inRequest).toBe('paid')
  })

  test('no later attempt starts that the time left cannot hold', async () => {
    const life = create({ gracePeriod: '2s' })
    await life.start()
    const slow = vi.fn(() => sleep(800).then(boom))
    const outcome = life.track(
      retry(slow, { signal: life.aborting, delay: 1 }).catch(({ code, cause }) => `${code} ${cause.message}`),
    )
    const stopped = life.shutdown()
    expect((await stopped).aborted).toEqual([])
    expect([await outcome, slow.mock.calls.length]).toEqual(['LAMEDUCK_NO_TIME_LEFT boom', 1])
  })

  test('a timeout aborts one attempt, and the signal aborts them all', async () => {
    const outer = new AbortController()
    const reasons = []
    async function hang({ attempt, signal }) {
      if (attempt === 2) setImmediate(() => outer.abort('enough'))
      await once(signal, 'abort')
      reasons.push(signal.reason.name ?? signal.reason)
      await boom()
    }
    await expect(retry(hang, { signal: outer.signal, timeout: 100, delay: 1 })).rejects.toBe('enough')
    expect(reasons).toEqual(['TimeoutError', 'enough'])
  })
})
