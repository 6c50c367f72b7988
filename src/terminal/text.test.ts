import fc from 'fast-check'
import { expect, test } from 'vitest'
import { clip, printable, wrap } from './text.js'

test('printable text keeps its words and line breaks, and nothing that a terminal obeys', () => {
  expect(printable('\x1b[31mred\x1b[0m\r\nnaïve\t🦆\x1b]0;title\x07\b\u202e')).toBe('red\nnaïve  🦆\ufffd\ufffd')
})

test('wrapping any text loses no word and overflows no line', () => {
  const property = fc.property(
    fc.string({ maxLength: 300, size: 'max' }),
    fc.integer({ min: 5, max: 60 }),
    (text, width) => {
      const lines = wrap(text, width, '  ')
      expect(Math.max(...lines.map((line) => line.length))).toBeLessThanOrEqual(width)
      expect(lines.join('').replaceAll(' ', '')).toBe(text.replaceAll(' ', ''))
    },
  )
  fc.assert(property, { seed: 1 })
})

test('a wide character takes two columns', () => {
  expect(wrap('停止停止停', 4)).toEqual(['停止', '停止', '停'])
  expect(clip('🦆🦆🦆', 5)).toBe('🦆🦆…')
})
