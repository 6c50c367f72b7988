import { setMaxListeners } from 'node:events'
import { backoff } from '../../background/backoff.js'
import { formatDuration } from '../../common/duration.js'
import { deferred, within } from '../../common/wait.js'
import type { BacklogEntry, FailedSend, SendOutcomes } from './backlog.js'
import type { OutboxMessage } from './outbox.js'
import { type Pace, SLOW_SEND_MS, type TimedSend, TopicSlots } from './topic-slots.js'

/** Sends one message to the broker. `signal` aborts if the relay stops waiting for the answer. */
export type SendMessage<Payload = unknown> = (
  message: OutboxMessage<Payload>,
  options: { signal: AbortSignal },
) => unknown

export interface SenderOptions {
  readonly send: SendMessage
  readonly concurrency: number
  /** How many of one topic's sends may hang without taking a slot. */
  readonly maxHungSends: number
  readonly timeout: number
  isPermanent(error: unknown): boolean
  mayContinue(): boolean
  /** The sender calls this when a key's sends have ended, and there is room for more. */
  onRoom(): void
}

const RETRY_PAUSE_MS = { first: 500, max: 10_000 }
/** A key that is slower than the database keeps no more than this many entries in memory. */
const MAX_SLOW_LANE_ENTRIES = 100

/** One key's entries, which are sent one after another, up to the first failure. */
interface Lane {
  readonly name: string | number
  readonly entries: BacklogEntry[]
  /** The index of the entry that is being sent, or is the next to be sent. */
  place: number
}

interface Topic {
  readonly waiting: Lane[]
  readonly slots: TopicSlots
}

class OpenSend implements TimedSend {
  readonly began = performance.now()
  readonly controller: AbortController
  readonly lane: Lane
  readonly entry: BacklogEntry
  pace: Pace = 'quick'

  constructor(lane: Lane, controller: AbortController) {
    this.controller = controller
    this.lane = lane
    this.entry = lane.entries[lane.place] as BacklogEntry
  }
}

/** Sends the messages of many keys concurrently. No key waits for another, and topics take turns for the free slots. */
export class OutboxSender {
  readonly #options: SenderOptions
  /**
   * A key is busy until its last outcome is collected, so that no message overtakes a failure that is not yet recorded.
   */
  readonly #lanes = new Map<string | number, Lane>()
  readonly #topics = new Map<string, Topic>()
  readonly #open = new Set<OpenSend>()
  /** The lanes of ready rows that the last `take` began, and that have not ended. */
  #batch = { lanes: new Set<Lane>(), ended: deferred<void>() }
  /**
   * Controllers are reused, since a signal costs more to make than a quick send takes. Each pass drops the spares, with
   * any listeners left on them.
   */
  #spareControllers: AbortController[] = []
  #quickSends = 0
  #waiting = 0
  #outcomes: SendOutcomes = { done: [], failed: [], held: [] }

  constructor(options: SenderOptions) {
    this.#options = options
  }

  get isSending(): boolean {
    return this.#open.size > 0
  }

  /** Whether more rows could be sent soon. */
  get hasRoom(): boolean {
    const { concurrency } = this.#options
    let waiting = this.#waiting
    for (const topic of this.#topics.values()) if (topic.slots.taken >= concurrency) waiting -= topic.waiting.length
    return waiting < concurrency
  }

  /** Returns the topics whose every slot is taken by a slow send. */
  clogged(): string[] {
    return [...this.#topics].flatMap(([name, { slots }]) => (slots.taken >= this.#options.concurrency ? [name] : []))
  }

  /** The entries that are open or waiting. */
  unsent(): BacklogEntry[] {
    return [...this.#lanes.values()].flatMap(({ entries, place }) => entries.slice(place))
  }

  /** The topic of each retry that has a slot or waits for one. */
  retrying(): string[] {
    const hung = new Set([...this.#open].filter(({ pace }) => pace === 'hung').map(({ entry }) => entry))
    return this.unsent().flatMap((entry) => (entry.state === 'failing' && !hung.has(entry) ? [entry.topic] : []))
  }

  /**
   * Starts to send the entries that were read since the last `collect`, and returns whether any entry was of use. A row
   * of a busy key is left for a later read. If the read was `crowded`, other rows may lie behind that row, so it joins
   * a line, together with the earlier rows of its key.
   */
  take(entries: BacklogEntry[], crowded: boolean): boolean {
    const { done, held } = this.#outcomes
    const clogged = new Set(this.clogged())
    const added = new Map<string | number, Lane>()
    const lined = new Set<string | number>()
    for (const entry of entries) {
      const name = entry.key ?? entry.seq
      const busy = this.#lanes.get(name)
      if (entry.state === 'discarded') done.push(entry)
      else if (busy) {
        if (entry.state !== 'ready' || !(crowded || entry.blocked)) continue
        // Every earlier row joins the line: after a failure during the read, the rest of the lane is still ready in the
        // database.
        for (const earlier of lined.has(name) ? [] : busy.entries.filter(({ state }) => state === 'ready')) {
          earlier.state = 'held'
          held.push(earlier)
        }
        lined.add(name)
        held.push(entry)
      } else if (entry.blocked || lined.has(name)) held.push(entry)
      else if (added.has(name)) added.get(name)?.entries.push(entry)
      else if (entry.state === 'ready' && clogged.has(entry.topic)) {
        lined.add(name)
        held.push(entry)
      } else added.set(name, { name, entries: [entry], place: 0 })
    }
    // Retries go last, and are few, so that neither retries nor first tries can starve the other.
    const isRetry = ({ entries }: Lane) => entries[0]?.state === 'failing'
    const lanes = [...added.values()]
    this.#batch = { lanes: new Set(), ended: deferred() }
    for (const lane of lanes.filter((lane) => !isRetry(lane)).concat(lanes.filter(isRetry))) {
      if (lane.entries[0]?.state === 'ready') this.#batch.lanes.add(lane)
      this.#lanes.set(lane.name, lane)
      this.#queue(lane)
    }
    this.#fillSlots()
    return added.size + held.length + done.length > 0
  }

  /** Gives the last batch a moment to end. Reading on at once would put quick keys into lines for no gain. */
  async awaitBatch(): Promise<void> {
    if (this.#batch.lanes.size > 0) await within(SLOW_SEND_MS, this.#batch.ended.promise)
  }

  /** Hands over the outcomes so far. The caller must record them before the next read. */
  collect(): SendOutcomes {
    this.#checkOpenSends()
    this.#spareControllers = []
    const going = [...this.#lanes.values()].filter(({ entries, place }) => place < entries.length)
    this.#lanes.clear()
    for (const lane of going) {
      lane.entries.splice(0, lane.place)
      lane.entries.splice(MAX_SLOW_LANE_ENTRIES)
      lane.place = 0
      this.#lanes.set(lane.name, lane)
    }
    for (const [name, { waiting, slots }] of this.#topics) {
      if (waiting.length === 0 && slots.isUnused) this.#topics.delete(name)
    }
    const outcomes = this.#outcomes
    this.#outcomes = { done: [], failed: [], held: [] }
    this.#fillSlots()
    return outcomes
  }

  /** Drops every unsent entry. Open sends count as neither sent nor failed. */
  abandon(): void {
    const open = [...this.#open]
    this.#open.clear()
    this.#lanes.clear()
    this.#topics.clear()
    this.#quickSends = 0
    this.#waiting = 0
    // A stop may have less time left than `awaitBatch` takes, and the relay has yet to give up its lead.
    this.#batch.ended.resolve()
    for (const { controller } of open) controller.abort()
  }

  #checkOpenSends(): void {
    const { timeout } = this.#options
    const now = performance.now()
    for (const open of [...this.#open]) {
      if (now - open.began >= timeout) {
        const silence = new Error(`no answer within ${formatDuration(timeout)}`)
        open.controller.abort(silence)
        this.#settle(open, toRetry(open.entry, silence))
      } else if (now - open.began >= SLOW_SEND_MS) {
        if (open.pace === 'quick') this.#quickSends--
        this.#topic(open.entry.topic).slots.age(open, now)
        // Many sends may hang, so the rest of their keys' rows wait in the database.
        if (open.pace === 'hung') open.lane.entries.splice(open.lane.place + 1)
      }
    }
  }

  #topic(name: string): Topic {
    const topic = this.#topics.get(name) ?? { waiting: [], slots: new TopicSlots(this.#options.maxHungSends) }
    this.#topics.set(name, topic)
    return topic
  }

  #queue(lane: Lane): void {
    this.#topic((lane.entries[lane.place] as BacklogEntry).topic).waiting.push(lane)
    this.#waiting++
  }

  #fillSlots(): void {
    const { concurrency, mayContinue } = this.#options
    // A topic that is served moves to the end of the map, where this loop meets the topic again.
    for (const [name, topic] of this.#topics) {
      while (topic.waiting.length > 0 && this.#quickSends + topic.slots.taken < concurrency && mayContinue()) {
        this.#waiting--
        void this.#start(new OpenSend(topic.waiting.shift() as Lane, this.#spareControllers.pop() ?? newController()))
        if (this.#topics.size === 1) continue
        this.#topics.delete(name)
        this.#topics.set(name, topic)
        break
      }
      if (this.#waiting === 0 || this.#quickSends >= concurrency) return
    }
  }

  async #start(open: OpenSend): Promise<void> {
    const { send, isPermanent } = this.#options
    this.#open.add(open)
    this.#quickSends++
    let failure: FailedSend | undefined
    try {
      await send(open.entry.message(), { signal: open.controller.signal })
    } catch (error) {
      // A function that throws at once would otherwise start the next send from inside this one, without end.
      await Promise.resolve()
      if (this.#open.has(open)) failure = classifyFailure(open.entry, error, isPermanent)
    }
    this.#settle(open, failure)
  }

  #settle(open: OpenSend, failure?: FailedSend): void {
    if (!this.#open.delete(open)) return
    const { lane, entry } = open
    if (open.pace === 'quick') this.#quickSends--
    this.#topics.get(entry.topic)?.slots.end(open, !failure)
    if (!failure) this.#spareControllers.push(open.controller)
    if (failure) this.#outcomes.failed.push(failure)
    else this.#outcomes.done.push(entry)
    lane.place = failure ? lane.entries.length : lane.place + 1
    const ended = lane.place === lane.entries.length
    if (!ended) this.#queue(lane)
    else if (this.#batch.lanes.delete(lane) && this.#batch.lanes.size === 0) this.#batch.ended.resolve()
    this.#fillSlots()
    if (this.#open.size === 0 || (ended && this.hasRoom)) this.#options.onRoom()
  }
}

function newController(): AbortController {
  const controller = new AbortController()
  setMaxListeners(0, controller.signal)
  return controller
}

function classifyFailure(entry: BacklogEntry, cause: unknown, isPermanent: SenderOptions['isPermanent']): FailedSend {
  try {
    // Only `true` parks the message: the promise of an async function would otherwise park every message in an outage.
    return isPermanent(cause) === true ? { entry, cause, retryIn: undefined } : toRetry(entry, cause)
  } catch (error) {
    return toRetry(entry, new AggregateError([cause, error], `isPermanent threw ${error}`))
  }
}

function toRetry(entry: BacklogEntry, cause: unknown): FailedSend {
  const { first, max } = RETRY_PAUSE_MS
  return { entry, cause, retryIn: Math.round(backoff(entry.attempts + 1, first, max)) }
}
