import pino from 'pino'
import { expect, test, vi } from 'vitest'
import { createLog } from './log.js'

test('pino gets the fields as fields, and an error with its stack', () => {
  const lines = []
  const log = createLog(pino({}, { write: (line) => lines.push(JSON.parse(line)) }))
  log.error('db failed', { component: 'db', err: new Error('boom') })
  expect(lines).toMatchObject([{ level: 50, msg: 'db failed', component: 'db', err: { stack: expect.any(String) } }])
})

test('a console-shaped logger gets the message first, through log() if it has no info()', () => {
  const logger = { log: vi.fn(), warn: vi.fn(), error: vi.fn() }
  createLog(logger).info('ready', { a: 1 })
  expect(logger.log).toHaveBeenCalledWith('ready', { a: 1 })
})

test('a logger that throws is survived', () => {
  const broken = vi.fn(() => {
    throw new Error('the worker has exited')
  })
  createLog({ info: broken, warn: broken, error: broken }).warn('late')
  expect(broken).toHaveBeenCalledOnce()
})

test('something that is no logger is refused', () => {
  expect(() => createLog(console.log)).toThrow(/logger needs info, warn and error/)
})
