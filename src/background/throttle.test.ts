import { afterAll, afterEach, beforeEach, expect, test, vi } from 'vitest'
import { pause } from '../common/wait.js'
import { FailureThrottle } from './throttle.js'

vi.mock('../common/wait.js', () => ({ pause: vi.fn(async () => {}) }))
beforeEach(() => void vi.useFakeTimers({ toFake: ['performance'] }))
afterEach(() => void vi.useRealTimers())
afterAll(() => {
  vi.doUnmock('../common/wait.js')
})

/** Fails each of the messages, and returns the pauses that this caused. */
function fail(throttle, count, prefix = 'new') {
  pause.mockClear()
  for (let index = 0; index < count; index++) throttle.failed(`${prefix}-${index}`)
  return pause.mock.calls.map(([ms, signal]) => ({ ms, signal }))
}
const newThrottle = () => new FailureThrottle(2, new AbortController().signal)

test('the pause grows to a second while nothing succeeds, and one success ends it for every slot', () => {
  const throttle = newThrottle()
  const pauses = fail(throttle, 100)
  expect([pauses.length, pauses[0].ms < 60, pauses.at(-1).ms]).toEqual([90, true, 1000])
  throttle.succeeded()
  expect(pauses.every(({ signal }) => signal.aborted)).toBe(true)
  expect(fail(throttle, 10, 'later')).toEqual([])
})

test('messages that their queue retries later get the shortest pause, and those that come straight back do not', () => {
  const throttle = newThrottle()
  fail(throttle, 100)
  vi.advanceTimersByTime(1000)
  expect(new Set(fail(throttle, 100).map(({ ms }) => ms))).toEqual(new Set([50]))
  expect(fail(throttle, 1)).toMatchObject([{ ms: 1000 }])
})

test('failures that are far apart are not throttled', () => {
  const throttle = newThrottle()
  fail(throttle, 100)
  vi.advanceTimersByTime(6000)
  expect(fail(throttle, 1, 'later')).toEqual([])
})
