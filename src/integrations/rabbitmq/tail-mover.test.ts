import { expect, test } from 'vitest'
import { reasonToMove } from './tail-mover.js'

const copy = { 'x-lameduck-exchange': '' }

test.for([
  ['in a short outage', { isPrefetchFull: true, heldMs: 59_000 }, false],
  ['that blocks nothing and has spent no delivery', { isOver: true, heldMs: 900_000, failedAlone: true }, false],
  ['that is a new copy', { isPrefetchFull: true, headers: copy, heldMs: 1000 }, false],
  ['that is a copy, and clogs again', { isPrefetchFull: true, headers: copy, heldMs: 5000 }, true],
  ['that clogs while others succeed', { isPrefetchFull: true, failedAlone: true }, true],
])('whether a failed message %s is moved', ([, { isPrefetchFull, headers, ...hold }, moves]) => {
  const delivery = { message: { properties: { headers } }, channel: { isPrefetchFull } }
  expect(reasonToMove(delivery, { heldMs: 0, ...hold }) !== undefined).toBe(moves)
})
