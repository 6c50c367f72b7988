import { setMaxListeners } from 'node:events'
import { backoff } from '../background/backoff.js'
import { formatDuration } from '../lifecycle/duration.js'
import { pause } from '../lifecycle/wait.js'
import type { Entry, Failed, OutboxMessage } from './outbox.js'
import { storableMessage } from './values.js'

export type Send<Payload = unknown> = (message: OutboxMessage<Payload>, options: { signal: AbortSignal }) => unknown

const RETRY_PAUSE = { first: 500, longest: 10_000 }
/** With this many failures and no success the broker is down, and the rest can wait. */
const FAILURES_OF_AN_OUTAGE = 5
/** No send starts later than this, so that what was sent is soon recorded, and a crash repeats little. */
const LONGEST_PASS = 1000

export interface PassOptions {
  readonly send: Send
  readonly concurrency: number
  /** For the sends still open when the pass ends. */
  readonly timeout: number
  isPermanent(error: unknown): boolean
  mayContinue(): boolean
}

export interface Pass {
  done: Entry[]
  failed: (Failed & { cause: unknown })[]
  held: Entry[]
}

/** Sends a batch: keys side by side, and each key's messages one after another, up to its first failure. */
export function sendBatch(entries: Entry[], options: PassOptions): { finished: Promise<void>; end(): Pass } {
  const pass: Pass = { done: [], failed: [], held: [] }
  const lanes = new Map<string | number, Entry[]>()
  for (const entry of entries) {
    const lane = lanes.get(entry.key ?? entry.seq)
    if (entry.blocked) pass.held.push(entry)
    else if (entry.state === 'discarded') pass.done.push(entry)
    else if (lane) lane.push(entry)
    else lanes.set(entry.key ?? entry.seq, [entry])
  }

  const lastStart = performance.now() + LONGEST_PASS
  const over = new AbortController()
  const sendOptions = { signal: over.signal }
  const open = new Set<Entry>()
  const fail = (entry: Entry, cause: unknown, permanent: boolean) => {
    const retryIn = permanent
      ? undefined
      : Math.round(backoff(entry.attempts + 1, RETRY_PAUSE.first, RETRY_PAUSE.longest))
    pass.failed.push({ entry, cause, error: storableMessage(cause), retryIn })
  }
  const goesOn = () => {
    const outage = pass.done.length === 0 && pass.failed.length >= FAILURES_OF_AN_OUTAGE
    return !over.signal.aborted && !outage && performance.now() < lastStart && options.mayContinue()
  }

  const waiting = lanes.values()
  async function work(): Promise<void> {
    for (let lane = waiting.next().value; lane && goesOn(); lane = waiting.next().value) {
      for (const entry of lane) {
        if (!goesOn()) return
        open.add(entry)
        try {
          await options.send(entry.message(), sendOptions)
          if (open.delete(entry)) pass.done.push(entry)
        } catch (error) {
          if (open.delete(entry)) fail(entry, error, options.isPermanent(error))
          break
        }
      }
    }
  }

  setMaxListeners(0, over.signal)
  const workers = Array.from({ length: Math.min(options.concurrency, lanes.size) }, work)
  return {
    finished: Promise.race([Promise.all(workers), pause(LONGEST_PASS + options.timeout, over.signal)]).then(() => {}),
    end() {
      for (const entry of open) fail(entry, new Error(`no answer within ${formatDuration(options.timeout)}`), false)
      open.clear()
      over.abort()
      return pass
    },
  }
}
