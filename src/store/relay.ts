import { setImmediate as nextTurn } from 'node:timers/promises'
import { callBroker, Outage } from '../background/broker-call.js'
import { requireCount, requireFunctions } from '../background/queue.js'
import type { Component, ComponentContext } from '../lifecycle/component.js'
import { type Duration, parseDuration } from '../lifecycle/duration.js'
import { messageOf, refuseUnknownOptions } from '../lifecycle/errors.js'
import { deferred, pause, within } from '../lifecycle/wait.js'
import type { Doorbell } from './doorbell.js'
import type { Entry, Outbox } from './outbox.js'
import { Lead } from './relay-lead.js'
import { type Pass, type Send, sendBatch } from './relay-pass.js'

export interface RelayOptions {
  /** Its name in logs and in the report. Default: `relay`. */
  name?: string
  /** Keys that are sent at once. Default: 50. */
  concurrency?: number
  /** For one send, which then counts as failed. Default: 10 s. */
  timeout?: Duration
  /** Says that the broker will never take this message. It is then parked. Default: every error is retried. */
  isPermanent?(error: unknown): boolean
}

export const OUTBOX_CHANNEL = ''
const BATCH = { first: 50, largest: 1000, bytes: 16 * 1024 * 1024 }
const DATABASE_PATIENCE = 10_000
const LEAD_CHECK = 1000
const STANDBY_CHANCE = 700
/** The last pass is a courtesy, and must not keep the process for long. */
const LONGEST_LAST_PASS = 2000

export function relay<Tx>(outbox: Outbox<Tx>, doorbell: Doorbell, send: Send, options: RelayOptions): Component {
  refuseUnknownOptions('relay', options, ['name', 'concurrency', 'timeout', 'isPermanent'])
  requireFunctions('relay', { send })
  const { name = 'relay', isPermanent = () => false } = options
  const concurrency = requireCount('concurrency', options.concurrency ?? 50)
  const timeout = parseDuration(options.timeout ?? 10_000, 'timeout')
  const lead = new Lead(outbox)
  const counts = { sent: 0, failed: 0, parked: 0 }
  const flushing = new AbortController()
  let sendUntil = Number.POSITIVE_INFINITY
  let endPass = () => {}
  let batchSize = BATCH.first
  let running: Promise<void> | undefined
  const ask = <Result>(call: () => Promise<Result>) => callBroker(DATABASE_PATIENCE, call)

  /** Resolves to undefined if there was nothing to do. */
  async function runPass(context: ComponentContext, last: boolean): Promise<Pass | undefined> {
    await ask(() => lead.refresh({ now: last && !lead.held }))
    const entries = lead.held ? await ask(() => outbox.next(batchSize)) : []
    if (entries.length === 0) return undefined
    batchSize = fittingBatch(entries, batchSize)

    const mayContinue = () => lead.held && performance.now() < sendUntil
    const sending = sendBatch(entries, { send, concurrency, timeout, isPermanent, mayContinue })
    // A failed renewal shows itself: the lead runs out, and the next pass reports the database's error.
    const renewal = setInterval(() => lead.refresh().catch(() => {}), LEAD_CHECK)
    const cutShort = deferred<void>()
    endPass = cutShort.resolve
    await Promise.race([sending.finished, cutShort.promise]).finally(() => clearInterval(renewal))
    const pass = sending.end()
    if (!(await ask(() => outbox.record(lead.owner, pass.done, pass.failed, pass.held)))) lead.lose()
    report(pass, context)
    return pass
  }

  function report({ done, failed }: Pass, { log }: ComponentContext): void {
    const parked = failed.filter(({ retryIn }) => retryIn === undefined)
    const retried = failed.find(({ retryIn }) => retryIn !== undefined)
    counts.sent += done.filter(({ state }) => state !== 'discarded').length
    counts.failed += failed.length - parked.length
    counts.parked += parked.length
    for (const { entry, error, cause } of parked) {
      const { id, topic } = entry.message()
      log.error(`${name} parked message ${id} (${topic}), which blocks its key: ${error}`, {
        component: name,
        err: cause,
      })
    }
    if (!retried) return
    const problem = `cannot send ${failed.length - parked.length} messages, and will try again: ${retried.error}`
    log.warn(`${name} ${problem}`, { component: name, err: retried.cause })
  }

  async function relayUntilFlushed(context: ComponentContext): Promise<void> {
    const outage = new Outage(name, context.log, 2000)
    const { signal } = flushing
    while (performance.now() < sendUntil) {
      const last = signal.aborted
      try {
        const pass = await doorbell.lookThenWait(OUTBOX_CHANNEL, signal, () => runPass(context, last))
        outage.over()
        const stuck = pass?.done.length === 0 && pass.failed.some(({ retryIn }) => retryIn !== undefined)
        if (last && (!pass || stuck)) break
        // It may be only this replica that cannot reach the broker, so the others get a chance to lead.
        if (stuck) await ask(() => lead.resign()).then(() => pause(STANDBY_CHANCE, signal))
        // A synchronous driver and sender would otherwise never let a signal in.
        await nextTurn()
      } catch (error) {
        await outage.failed('read the outbox', error, signal)
        if (last) return
      }
    }
    await ask(() => lead.resign())
  }

  return {
    name,
    start(context) {
      running = relayUntilFlushed(context).catch((err) => {
        context.log.warn(`${name} cannot give up its lead: ${messageOf(err)}`, { component: name, err })
      })
    },
    /** Never fails the stop: what is left stays in the outbox for the next relay. */
    async flush({ timeLeft }) {
      const sendFor = Math.min(timeLeft() / 2, LONGEST_LAST_PASS)
      sendUntil = performance.now() + sendFor
      flushing.abort()
      if (await within(sendFor * 1.25, running)) return
      endPass()
      await within(Math.min(timeLeft() / 2, LONGEST_LAST_PASS), running)
    },
    stats: () => ({ ...counts }),
  }
}

/** Grows gently, since the next rows may be much larger than the last. */
function fittingBatch(entries: Entry[], last: number): number {
  const meanBytes = entries.reduce((sum, { bytes }) => sum + bytes, 1) / entries.length
  const wanted = entries.length >= last ? last * 2 : last
  return Math.ceil(Math.min(wanted, BATCH.largest, BATCH.bytes / meanBytes))
}
