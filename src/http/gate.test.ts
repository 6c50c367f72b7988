import { performance } from 'node:perf_hooks'
import { expect, onTestFinished, test, vi } from 'vitest'
import { TrafficMonitor } from '../lifecycle/traffic.js'
import { RequestGate } from './gate.js'

function newGate() {
  vi.useFakeTimers({ now: 0, toFake: ['Date', 'setTimeout'] })
  const clock = vi.spyOn(performance, 'now').mockImplementation(Date.now)
  const traffic = new TrafficMonitor()
  const requestArrived = vi.fn(() => traffic.arrived(Date.now()))
  const gate = new RequestGate({ requestArrived })
  onTestFinished(() => {
    gate.outgoing.close()
    clock.mockRestore()
    vi.useRealTimers()
  })
  function send(url, count, gapMs) {
    for (let sent = 0; sent < count; sent++) {
      vi.advanceTimersByTime(gapMs)
      gate.isFastPath({ method: 'GET', url, headers: {} })
    }
  }
  return { send, requestArrived, traffic }
}

test('before the stop, few requests of a burst are counted, no scrape is, and all slow traffic after it is', () => {
  const { send, requestArrived } = newGate()
  send('/metrics', 20, 0)
  expect(requestArrived).toHaveBeenCalledTimes(0)
  send('/orders', 100, 0)
  expect(requestArrived).toHaveBeenCalledTimes(7)
  send('/orders', 20, 200)
  expect(requestArrived).toHaveBeenCalledTimes(27)
})

test('a busy service is quiet half a second after the signal, although most requests were not counted', () => {
  const { send, traffic } = newGate()
  send('/orders', 20_000, 1)
  const isQuietAfter = (ms) => traffic.isQuiet(Date.now() + ms, 7500, Date.now())
  expect([isQuietAfter(450), isQuietAfter(500)]).toEqual([false, true])
})
