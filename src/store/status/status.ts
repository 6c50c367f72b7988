import { type Figure, seesAllBlockedKeys } from './figures.js'

/** A `waiting` job is either due or delayed. A running job whose lease has run out is due again. */
export const JOB_STATES = ['due', 'delayed', 'running', 'dead', 'done', 'cancelled'] as const
export type CountedState = (typeof JOB_STATES)[number]

export const OUTBOX_COUNTS = ['depth', 'failing', 'parked', 'blockedKeys'] as const
type OutboxCount = (typeof OUTBOX_COUNTS)[number]

export interface JobCounts extends Record<CountedState, number> {
  name: string
  /** How long the oldest due job has been due. This is undefined if no job is due. */
  oldestDueMs: number | undefined
  /** The counts that stopped at a cap. Each such count means "at least". */
  capped: CountedState[]
}

/** A key whose later messages wait for a message that has failed. */
export interface BlockedKey {
  key: string
  /** The id of the message that has failed. `topic` and `state` describe the same message. */
  id: string
  topic: string
  state: 'parked' | 'failing'
}

export interface OutboxStatus extends Record<OutboxCount, number> {
  /** The age of the first message that is not sent yet. This is undefined if every message is sent. */
  oldestMs: number | undefined
  /** Up to 100 parked keys and then up to 100 failing ones, the oldest first. */
  blocked: BlockedKey[]
  /** The counts that stopped at a cap. Each such count means "at least". */
  capped: OutboxCount[]
}

export interface StoreStatus {
  /** The time of all the figures, by the database's clock. */
  at: Date
  /** The counts for each job name, sorted by name. */
  jobs: JobCounts[]
  /**
   * The states whose counting stopped at a cap. A name that is missing from `jobs` may still have jobs in these states.
   */
  unlisted: CountedState[]
  outbox: OutboxStatus
}

/** A job's or a message's id starts with the time of its creation, by the clock of the process that made it. */
export function createdAtOf(id: string): number {
  return Number.parseInt(id.slice(0, 8) + id.slice(9, 13), 16)
}

type Find = (kind: string, name?: string) => Figure | undefined

export function storeStatusOf(figures: Figure[]): StoreStatus {
  const byKey = new Map(figures.map((figure) => [`${figure.kind} ${figure.name ?? ''}`, figure]))
  const find: Find = (kind, name = '') => byKey.get(`${kind} ${name}`)
  const now = find('now')?.value as number
  const cappedIf = (kind: string, states: CountedState[]) => (find(kind)?.isCapped ? states : [])
  const unlisted = [
    ...cappedIf('unfinished_names', ['due', 'delayed', 'running']),
    ...cappedIf('with_dead_names', ['dead']),
    ...cappedIf('finished', ['done', 'cancelled']),
  ]
  const names = new Set(figures.flatMap(({ kind, name }) => (JOB_STATES.includes(kind as CountedState) ? [name] : [])))
  return {
    at: new Date(now),
    jobs: [...names].sort().map((name) => jobCountsOf(name, find, unlisted, now)),
    unlisted,
    outbox: outboxStatusOf(figures, find, now),
  }
}

function jobCountsOf(name: string, find: Find, unlisted: CountedState[], now: number): JobCounts {
  const count = (kind: string) => find(kind, name)?.value ?? 0
  const isCapped = (state: CountedState) => {
    if (state === 'done' || state === 'cancelled') return unlisted.includes(state)
    const counted = find(state === 'delayed' || state === 'running' ? 'later' : state, name)
    return counted?.isCapped ?? unlisted.includes(state)
  }
  const oldestDue = find('oldest_due', name)
  return {
    name,
    due: count('due'),
    delayed: count('later') - count('running'),
    running: count('running'),
    dead: count('dead'),
    done: count('done'),
    cancelled: count('cancelled'),
    oldestDueMs: oldestDue && now - oldestDue.value,
    capped: JOB_STATES.filter(isCapped),
  }
}

function outboxStatusOf(figures: Figure[], find: Find, now: number): OutboxStatus {
  const count = (kind: string) => find(kind)?.value ?? 0
  const isCapped = {
    depth: find('ready')?.isCapped || find('in_line')?.isCapped,
    failing: find('failing')?.isCapped,
    parked: find('parked')?.isCapped,
    blockedKeys: !seesAllBlockedKeys(count('failing') + count('parked')),
  }
  const blocked = (['parked', 'failing'] as const).flatMap((state) =>
    figures
      .filter(({ kind }) => kind === `${state}_key`)
      .sort((a, b) => a.value - b.value)
      .map(({ name, id, topic }) => ({ key: name, id, topic, state })),
  )
  const oldest = find('oldest_message')
  return {
    depth: count('ready') + count('in_line'),
    oldestMs: oldest && Math.max(0, now - createdAtOf(oldest.id)),
    failing: count('failing'),
    parked: count('parked'),
    blockedKeys: count('blocked_keys'),
    blocked,
    capped: OUTBOX_COUNTS.filter((name) => isCapped[name]),
  }
}
