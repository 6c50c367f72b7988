import fc from 'fast-check'
import { expect, test } from 'vitest'
import { formatDuration, parseDuration } from './duration.js'

test.for([
  [250, 250],
  [0, 0],
  ['250ms', 250],
  ['1.5s', 1500],
  ['1m30s', 90_000],
  [' 1h 5m ', 3_900_000],
  ['14d', 1_209_600_000],
])('%j is %d ms', ([value, ms]) => {
  expect(parseDuration(value, 'option')).toBe(ms)
})

test.for([
  ['30', /wait is '30', which has no unit\. Write 30s/],
  [-1, /wait is -1, which is negative/],
  ['-5s', /negative/],
  ['', /not a duration/],
  ['5 weeks', /not a duration/],
  ['1m30', /not a duration/],
  [Number.NaN, /not a duration/],
  [Number.POSITIVE_INFINITY, /not a duration/],
  [null, /not a duration/],
])('%j is refused by name', ([value, message]) => {
  expect(() => parseDuration(value, 'wait')).toThrow(message)
})

test('a formatted duration reads back to within its rounding', () => {
  const roundTrips = fc.property(fc.nat(10_000_000), (ms) => {
    expect(Math.abs(parseDuration(formatDuration(ms), 'option') - ms)).toBeLessThan(5.01)
  })
  fc.assert(roundTrips, { seed: 1 })
})
