import { expect, test, vi } from 'vitest'
import { RequestGate } from './gate.js'

test('before the stop, a burst counts as one arrival, a scrape as none, and later traffic counts again', ({
  onTestFinished,
}) => {
  const clock = vi.spyOn(performance, 'now').mockReturnValue(1000)
  onTestFinished(() => clock.mockRestore())
  const requestArrived = vi.fn()
  const gate = new RequestGate({ requestArrived }, undefined)
  const get = (url) => gate.isFastPath({ method: 'GET', url, headers: {} })

  get('/metrics')
  expect(requestArrived).toHaveBeenCalledTimes(0)
  for (let sent = 0; sent < 5; sent++) get('/orders')
  expect(requestArrived).toHaveBeenCalledTimes(1)
  clock.mockReturnValue(1010)
  get('/orders')
  expect(requestArrived).toHaveBeenCalledTimes(2)
})
