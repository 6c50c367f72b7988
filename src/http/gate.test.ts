import { expect, test, vi } from 'vitest'
import { Gate } from './gate.js'

test('before the stop, a burst counts as one arrival, a scrape as none, and later traffic counts again', async () => {
  const requestArrived = vi.fn()
  const gate = new Gate({ requestArrived }, undefined)
  const get = (url) => gate.wavesThrough({ method: 'GET', url, headers: {} })

  get('/metrics')
  expect(requestArrived).toHaveBeenCalledTimes(0)
  for (let sent = 0; sent < 5; sent++) get('/orders')
  expect(requestArrived).toHaveBeenCalledTimes(1)
  await vi.waitFor(
    () => {
      get('/orders')
      expect(requestArrived).toHaveBeenCalledTimes(3)
    },
    { timeout: 20_000 },
  )
})
