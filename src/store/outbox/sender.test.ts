import { afterEach, beforeEach, expect, test, vi } from 'vitest'
import type { BacklogEntry } from './backlog.js'
import { OutboxSender, type SendMessage } from './sender.js'

beforeEach(() => void vi.useFakeTimers())
afterEach(() => void vi.useRealTimers())

const never = () => new Promise(() => {})

function entries(count: number, fields: Partial<BacklogEntry> = {}): BacklogEntry[] {
  return Array.from({ length: count }, (_, seq) => {
    const message = { id: String(seq), topic: 'test', key: String(seq), payload: null }
    const row = { ...message, seq, state: 'ready', blocked: false, attempts: 0, bytes: 1 } as const
    return { ...row, message: () => message, ...fields }
  })
}

/** A sender with 5 slots and room for 20 hung sends, after 10 s of passes. */
async function afterPasses(rows: BacklogEntry[], send: SendMessage) {
  let open = 0
  const sender = new OutboxSender({
    async send(message, options) {
      open++
      await send(message, options)
      open--
    },
    concurrency: 5,
    maxHungSends: 20,
    timeout: 60_000,
    isPermanent: () => false,
    mayContinue: () => true,
    onRoom() {},
  })
  await vi.advanceTimersByTimeAsync(1)
  sender.take(rows, false)
  for (let pass = 0; pass < 100; pass++) {
    await vi.advanceTimersByTimeAsync(100)
    sender.collect()
  }
  return { open, sender }
}

test('hung sends are bounded in number', async () => {
  const { open, sender } = await afterPasses(entries(100), never)
  expect([open, sender.clogged()]).toEqual([25, ['test']])
})

test('hung sends are bounded in bytes', async () => {
  expect((await afterPasses(entries(100, { bytes: 16 * 1024 * 1024 }), never)).open).toBe(7)
})

test('a hung send keeps no later message of its key in memory', async () => {
  expect((await afterPasses(entries(100, { key: 'one' }), never)).sender.unsent()).toHaveLength(1)
})

test('retries on a topic that never answers keep to its slots', async () => {
  expect((await afterPasses(entries(100, { state: 'failing' }), never)).open).toBe(5)
})

test('a topic that is merely slow keeps to its slots', async () => {
  const slowly = () => new Promise((resolve) => setTimeout(resolve, 1000))
  expect((await afterPasses(entries(500), slowly)).open).toBe(5)
})

test('a stop ends the wait for a batch at once, which leaves the relay time to give up its lead', async () => {
  const { sender } = await afterPasses(entries(1), never)
  const ended = vi.fn()
  void sender.awaitBatch().then(ended)
  sender.abandon()
  await vi.advanceTimersByTimeAsync(0)
  expect(ended).toHaveBeenCalled()
})
