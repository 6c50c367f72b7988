import { afterAll, afterEach, beforeEach, expect, test, vi } from 'vitest'
import { createLifecycle } from '../lifecycle/lifecycle.js'
import { cron } from './cron.js'

// Fake timers do not reach node:timers/promises.
vi.mock('../common/wait.js', async (original) => ({
  ...(await original()),
  pause: (ms) => new Promise((resolve) => setTimeout(resolve, ms)),
}))
afterAll(() => {
  vi.doUnmock('../common/wait.js')
})

const [SECOND, MINUTE, HOUR, DAY] = [1000, 60_000, 3_600_000, 86_400_000]
const pass = (ms) => vi.advanceTimersByTimeAsync(ms)
const jump = (ms) => vi.setSystemTime(Date.now() + ms)
beforeEach(() => vi.useFakeTimers({ now: new Date('2027-05-10T03:00:00.500Z') }))
afterEach(() => vi.useRealTimers())

async function schedule(expression) {
  const [ticks, warnings] = [[], []]
  const logger = { info() {}, error() {}, warn: (_, message) => warnings.push(message) }
  const life = createLifecycle({ signals: false, logger })
  const run = ({ scheduledAt }) => ticks.push(scheduledAt.toISOString().slice(8, 19))
  life.add(cron('report', expression, run, { timezone: 'UTC' }))
  await life.start()
  return { ticks, warnings }
}

test.for([DAY, 10 * MINUTE, -10 * MINUTE, -DAY])('ticks go on after a jump of %d ms and its return', async (step) => {
  const { ticks, warnings } = await schedule('* * * * * *')
  await pass(2 * SECOND)
  jump(step)
  await pass(3 * SECOND)
  jump(-step)
  await pass(5 * SECOND)
  expect(ticks.slice(-3)).toEqual(['10T03:00:08', '10T03:00:09', '10T03:00:10'])
  expect(ticks).toEqual([...new Set(ticks)])
  expect(warnings).toEqual(Array(2).fill(expect.stringMatching(/^report: the clock jumped/)))
})

test('a small step back repeats no tick', async () => {
  const { ticks } = await schedule('* * * * * *')
  await pass(5 * SECOND)
  jump(-3 * SECOND)
  await pass(5 * SECOND)
  expect(ticks).toEqual([1, 2, 3, 4, 5, 6, 7].map((second) => `10T03:00:0${second}`))
})

test.for([2 * DAY, -2 * DAY])('a daily tick runs once, on time, after a jump of %d ms and its return', async (step) => {
  const { ticks } = await schedule('0 6 * * *')
  jump(step)
  await pass(5 * MINUTE)
  jump(-step)
  await pass(2 * HOUR)
  expect(ticks).toEqual([])
  await pass(HOUR)
  expect(ticks).toEqual(['10T06:00:00'])
})

test.for([DAY, -DAY])('a tick that passed while the clock was off by %d ms runs when it returns', async (step) => {
  const { ticks } = await schedule('5 3 10 * *')
  jump(step)
  await pass(10 * MINUTE)
  jump(-step)
  await pass(2 * MINUTE)
  expect(ticks).toEqual(['10T03:05:00'])
})

test('a step forward over a tick runs it', async () => {
  const { ticks } = await schedule('5 * * * *')
  jump(10 * MINUTE)
  await pass(MINUTE)
  expect(ticks).toEqual(['10T03:05:00'])
})

test('a clock that is set back for good is followed', async () => {
  const { ticks } = await schedule('30 * * * *')
  jump(-2 * DAY)
  await pass(2 * HOUR)
  expect(ticks).toEqual(['08T03:30:00', '08T04:30:00'])
})
