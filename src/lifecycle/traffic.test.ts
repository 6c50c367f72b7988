import fc from 'fast-check'
import { expect, test } from 'vitest'
import { TrafficMonitor } from './traffic.js'

const ENOUGH = 7500

function arrivals(times) {
  const traffic = new TrafficMonitor()
  for (const time of times) traffic.arrived(time)
  return traffic
}
const steady = (gap, until) => Array.from({ length: until / gap + 1 }, (_, i) => i * gap)

test('a service that has had no request is quiet', () => {
  expect(new TrafficMonitor().isQuiet(0, ENOUGH, 0)).toBe(true)
})

test('a busy service is quiet after half a second, and a slow one only much later', () => {
  const busy = arrivals(steady(1, 60_000))
  expect([busy.isQuiet(60_400, ENOUGH, 0), busy.isQuiet(60_500, ENOUGH, 0)]).toEqual([false, true])
  const slow = arrivals(steady(500, 60_000))
  expect([slow.isQuiet(67_000, ENOUGH, 0), slow.isQuiet(67_500, ENOUGH, 0)]).toEqual([false, true])
})

test('the pause between bursts is not silence', () => {
  const bursts = steady(2000, 20_000).flatMap((start) => steady(1, 200).map((offset) => start + offset))
  expect(arrivals(bursts).isQuiet(22_500, ENOUGH, 0)).toBe(false)
})

test('silence counts from the signal, unless traffic had ended long before it', () => {
  const slow = arrivals(steady(3000, 60_000))
  expect([slow.isQuiet(68_000, ENOUGH, 62_000), slow.isQuiet(69_500, ENOUGH, 62_000)]).toEqual([false, true])
  expect(slow.isQuiet(100_000, ENOUGH, 100_000)).toBe(true)
})

test('an old pause is forgotten', () => {
  const traffic = arrivals([-60_000, ...steady(1, 60_000)])
  expect(traffic.isQuiet(60_500, ENOUGH, 0)).toBe(true)
})

test('random traffic at any rate is never taken for silence', () => {
  const never = fc.property(fc.constantFrom(2, 4, 40, 400), fc.integer({ min: 1, max: 2 ** 31 - 2 }), (rate, seed) => {
    const traffic = new TrafficMonitor()
    for (let now = 0, state = seed; now < 20_000; ) {
      state = (state * 48_271) % (2 ** 31 - 1)
      now += (-Math.log(state / 2 ** 31) * 1000) / rate
      if (now > 5000 && traffic.lastArrival > 0 && traffic.isQuiet(now, ENOUGH, 0)) return false
      traffic.arrived(now)
    }
    return true
  })
  fc.assert(never, { seed: 3, numRuns: 300 })
})
