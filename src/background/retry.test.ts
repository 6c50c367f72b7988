import { once } from 'node:events'
import { afterEach, expect, test, vi } from 'vitest'
import { deferred } from '../common/wait.js'
import { createLifecycle } from '../lifecycle/lifecycle.js'
import { retry } from './retry.js'

const boom = () => Promise.reject(new Error('boom'))
const NO_TIME_LEFT = { code: 'LAMEDUCK_NO_TIME_LEFT', cause: { message: 'boom' } }
const unrelated = () => new AbortController().signal
afterEach(() => vi.restoreAllMocks())

/** The lifecycle stays in its finish phase until the test ends. */
async function stoppingLifecycle(t, gracePeriod = '20s') {
  const life = createLifecycle({ signals: false, logger: false, gracePeriod })
  const work = deferred()
  await life.start()
  life.track(work.promise)
  life.shutdown()
  t.onTestFinished(() => work.resolve())
  return life
}

test('a timeout that is longer than the time left forbids no attempt', async (t) => {
  const { aborting } = await stoppingLifecycle(t)
  const run = ({ attempt }) => (attempt < 3 ? boom() : 'paid')
  expect(await retry(run, { signal: aborting, timeout: '1h', delay: 1 })).toBe('paid')
})

test('an attempt that timed out is not taken for the cost of the next', async (t) => {
  const { aborting } = await stoppingLifecycle(t, '3s')
  const run = ({ attempt, signal }) => (attempt === 1 ? once(signal, 'abort').then(boom) : 'paid')
  expect(await retry(run, { signal: aborting, timeout: 1200, delay: 1 })).toBe('paid')
})

test('the deadline is kept through AbortSignal.any, however deep', async (t) => {
  const { aborting } = await stoppingLifecycle(t)
  const derived = AbortSignal.any([unrelated(), aborting])
  for (const signal of [derived, AbortSignal.any([AbortSignal.timeout(60_000), derived])]) {
    await expect(retry(boom, { signal, delay: '1h' })).rejects.toMatchObject(NO_TIME_LEFT)
  }
})

test("a retry inside an attempt keeps the outer one's deadline", async (t) => {
  const { aborting } = await stoppingLifecycle(t)
  const inner = ({ signal }) => retry(boom, { signal, delay: '1h' })
  await expect(retry(inner, { signal: aborting, timeout: '1h', attempts: 1 })).rejects.toMatchObject(NO_TIME_LEFT)
})

test('a second copy of the code finds the deadline too, and only on signals of that lifecycle', async (t) => {
  const { aborting } = await stoppingLifecycle(t)
  const other = createLifecycle({ signals: false, logger: false })
  vi.resetModules()
  const { timeLeftOn } = await import('../lifecycle/time-left.js')
  expect(timeLeftOn(AbortSignal.any([aborting]))).toBeLessThanOrEqual(15_000)
  expect(timeLeftOn(AbortSignal.any([unrelated(), other.aborting]))).toBe(Number.POSITIVE_INFINITY)
})

test("where a signal's sources cannot be read, the retries still end at the deadline", async (t) => {
  const { aborting } = await stoppingLifecycle(t, 400)
  vi.spyOn(AbortSignal, 'any').mockImplementation((sources) => {
    const controller = new AbortController()
    for (const source of sources) source.addEventListener('abort', () => controller.abort(source.reason))
    return controller.signal
  })
  vi.resetModules()
  const fresh = await import('./retry.js')
  const error = await fresh.retry(boom, { signal: AbortSignal.any([aborting]), delay: '1h' }).catch((error) => error)
  expect(error).toBe(aborting.reason)
})
