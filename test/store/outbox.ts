import { createLifecycle } from 'lameduck'
import { vi } from 'vitest'
import { run } from '../support/service.js'

export const eventually = (check) => vi.waitFor(check, { timeout: 20_000, interval: 20 })

/** A message's name is its payload, and its first letter is its key: `names('ab', 2)` is a0, b0, a1, b1. */
export const names = (keys, count) => Array.from({ length: count }, (_, n) => [...keys].map((key) => key + n)).flat()
export const messageNamed = (name) => ({ topic: 'test', key: name[0], payload: name })

/** Each key's names in the order given, so that lists that differ only across keys are equal. */
export const byKey = (list) => list.toSorted((a, b) => a.charCodeAt(0) - b.charCodeAt(0))

/** In one transaction. Resolves to the ids. */
export function publish(store, messages) {
  return store.transaction((tx) => {
    const write = (message) => store.publish(tx, typeof message === 'string' ? messageNamed(message) : message)
    const first = write(messages[0])
    if (typeof first === 'string') return [first, ...messages.slice(1).map(write)]
    return first.then(async (id) => {
      const ids = [id]
      for (const message of messages.slice(1)) ids.push(await write(message))
      return ids
    })
  })
}

export const countLeft = async ({ query }) => (await query('select seq from lameduck_outbox')).length

export function untilEmpty(t, connection) {
  return eventually(async () => t.expect(await countLeft(connection)).toBe(0))
}

/** Saves the wait for a dead relay's lease. */
export const expireLead = ({ query }) => query('update lameduck_relay set until = 0')

/** A relay in this process. `sent` lists the payloads for which `send` succeeded, and `tried` every message. */
export async function startRelay(t, store, send = () => {}, options = {}) {
  const [sent, tried, logs] = [[], [], []]
  const note = (...parts) => logs.push(parts.find((part) => typeof part === 'string'))
  const logger = { debug() {}, info: note, warn: note, error: note }
  const life = createLifecycle({ signals: false, logger, gracePeriod: '10s' })
  async function record(message, sendOptions) {
    tried.push(message)
    await send(message, sendOptions)
    sent.push(message.payload)
  }
  life.add(store.relay(record, options))
  await life.start()
  t.onTestFinished(() => life.shutdown())
  return { life, sent, tried, logs }
}

/** A relay in a process of its own. The fixture lists what `env` may hold. */
export function spawnRelay(t, database, env = {}) {
  const relay = run(t, process.execPath, ['test/store/fixtures/outbox-relay.js'], { env: { ...database.env, ...env } })
  const sends = () => relay.lines.filter((line) => line.startsWith('sent ')).map((line) => line.split(' '))
  return { ...relay, sent: () => sends().map(([, name]) => name), ids: () => sends().map(([, , id]) => id) }
}
