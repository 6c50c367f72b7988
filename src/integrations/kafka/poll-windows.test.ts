import { afterEach, beforeEach, expect, test, vi } from 'vitest'
import { PollWindows } from './poll-windows.js'

beforeEach(() => void vi.useFakeTimers({ toFake: ['performance'] }))
afterEach(() => void vi.useRealTimers())

/** Gives the partitions that ran, where each handler outlasts the turn. */
function poll(pollWindows, partitions) {
  pollWindows.polled()
  return [...partitions].filter((partition) => pollWindows.admit(partition) && vi.advanceTimersByTime(3000)).join('')
}

test('partitions take turns, even if every poll brings them in the same order', () => {
  const pollWindows = new PollWindows(1)
  expect(Array.from({ length: 6 }, () => poll(pollWindows, 'abc'))).toEqual([...'abcabc'])
})

test('a partition that has gone to another member is not waited for long', () => {
  const pollWindows = new PollWindows(1)
  expect([poll(pollWindows, 'ab'), poll(pollWindows, 'a')]).toEqual(['a', ''])
  vi.advanceTimersByTime(2000)
  expect([poll(pollWindows, 'a'), poll(pollWindows, 'a')]).toEqual(['a', 'a'])
})
