import { expect, test, vi } from 'vitest'
import { SetAside } from './set-aside.js'

const context = { budget: { gracePeriod: 10_000 }, log: { error() {} } }

test('a failure counts only if a message that began after the one before it has succeeded', () => {
  const setAside = new SetAside('test', undefined, context)
  const first = setAside.failed(undefined)
  const inOutage = setAside.failed(first)
  setAside.succeeded(first.lastAt - 1)
  const afterOldSuccess = setAside.failed(inOutage)
  setAside.succeeded(afterOldSuccess.lastAt + 1)
  const alone = setAside.failed(afterOldSuccess)
  expect([first, inOutage, afterOldSuccess, alone].map(({ counted }) => counted)).toEqual([1, 1, 1, 2])
})

test('a message is moved only once its attempts are spent and the destination has it', async () => {
  const to = vi.fn().mockRejectedValueOnce(new Error('full'))
  const setAside = new SetAside('test', { to, attempts: 3 }, context)
  const move = (counted) => setAside.moveIfOutOfAttempts('bad', 'a message', { all: 50, counted }, 'boom')
  expect([await move(2), await move(3), await move(3)]).toEqual([false, false, true])
  expect([to.mock.calls.length, setAside.stats()]).toEqual([2, { setAside: 1 }])
})
