import { invalidOption, messageOf, refuseUnknownOptions } from '../../common/errors.js'
import { pause } from '../../common/wait.js'
import type { ComponentContext } from '../../lifecycle/component.js'
import type { Gauge, Reading } from '../../lifecycle/gauges.js'
import type { StatusCalls } from './calls.js'
import { JOB_STATES, type JobCounts, OUTBOX_COUNTS, type StoreStatus } from './status.js'

/** A scrape commonly has 10 s, and the process's other metrics wait for the store's gauges. */
const MAX_WAIT_MS = 2000
const MAX_REMEMBERED_NAMES = 1000

export interface MetricsOptions {
  /** Adds the figures of `store.status()`, which each scrape reads once. */
  store?: StatusCalls
}

/** `first` is the integration's first argument, where the options are easily put by mistake. */
export function checkMetricsOptions(owner: string, first: unknown, options: MetricsOptions): void {
  if ('store' in Object(first)) throw invalidOption(`Call it as ${owner}(undefined, { store }): options come second.`)
  refuseUnknownOptions(owner, options, ['store'])
  if ('store' in options && typeof options.store?.status !== 'function') {
    throw invalidOption(`${owner}'s store is not a store. Give what postgresStore or sqliteStore resolves to.`)
  }
}

/**
 * Returns a function that resolves to the status, or to undefined if the status does not come in time. The gauges of a
 * scrape share one query, and no other query begins until that query has ended. During a stop, no query begins, and
 * none is waited for.
 */
function statusReader(store: StatusCalls, { stopping, log }: ComponentContext) {
  let reading: Promise<StoreStatus | undefined> | undefined
  let wasUp = true

  async function inTime(query: Promise<StoreStatus>): Promise<StoreStatus | undefined> {
    const over = new AbortController()
    const end = () => over.abort()
    stopping.addEventListener('abort', end)
    try {
      const status = await Promise.race([query, pause(MAX_WAIT_MS, over.signal)])
      if (!status) throw new Error(`no answer within ${MAX_WAIT_MS} ms`)
      wasUp = true
      return status
    } catch (err) {
      if (wasUp && !stopping.aborted) log.warn(`the store's metrics are unknown: ${messageOf(err)}`, { err })
      wasUp = false
      return undefined
    } finally {
      stopping.removeEventListener('abort', end)
      end()
    }
  }

  return async (): Promise<StoreStatus | undefined> => {
    if (stopping.aborted) return undefined
    if (!reading) {
      const query = store.status()
      reading = inTime(query)
      Promise.allSettled([query, reading]).then(() => {
        reading = undefined
      })
    }
    return reading
  }
}

const noJobs = (name: string, { unlisted }: StoreStatus): JobCounts => {
  return { name, due: 0, delayed: 0, running: 0, dead: 0, done: 0, cancelled: 0, oldestDueMs: 0, capped: unlisted }
}

export function storeGauges(context: ComponentContext, { store }: MetricsOptions): Gauge[] {
  if (!store) return []
  const readStatus = statusReader(store, context)
  const from = (readings: (status: StoreStatus) => Reading[]) => async () => {
    const status = await readStatus()
    return status && readings(status)
  }
  const single = (pick: (status: StoreStatus) => number) => from((status) => [{ value: pick(status), labels: {} }])

  // A name whose last job has gone falls to 0. Otherwise its last figures would stay on a dashboard.
  const seen = new Set<string>()
  function jobsOf(status: StoreStatus): JobCounts[] {
    const present = new Set(status.jobs.map(({ name }) => name))
    for (const name of present) if (seen.size < MAX_REMEMBERED_NAMES) seen.add(name)
    return [...status.jobs, ...[...seen].filter((name) => !present.has(name)).map((name) => noJobs(name, status))]
  }
  const byState = (pick: (jobs: JobCounts, state: (typeof JOB_STATES)[number]) => number) =>
    from((status) =>
      jobsOf(status).flatMap((jobs) =>
        JOB_STATES.map((state) => ({ value: pick(jobs, state), labels: { name: jobs.name, state } })),
      ),
    )

  return [
    {
      name: 'lameduck.store.up',
      help: "1 if the store's figures were read, and 0 if that failed",
      labelNames: [],
      async read() {
        const status = await readStatus()
        return context.stopping.aborted ? undefined : [{ value: status ? 1 : 0, labels: {} }]
      },
    },
    {
      name: 'lameduck.jobs',
      help: 'Jobs in each state',
      labelNames: ['name', 'state'],
      read: byState((jobs, state) => jobs[state]),
    },
    {
      name: 'lameduck.jobs.capped',
      help: '1 if that count of jobs stopped at a cap, and so means "at least"',
      labelNames: ['name', 'state'],
      read: byState(({ capped }, state) => Number(capped.includes(state))),
    },
    {
      name: 'lameduck.jobs.oldest_due',
      help: 'How long the oldest due job has been due, or 0 if none is',
      seconds: true,
      labelNames: ['name'],
      read: from((status) =>
        jobsOf(status).map(({ name, oldestDueMs = 0 }) => ({ value: oldestDueMs / 1000, labels: { name } })),
      ),
    },
    {
      name: 'lameduck.outbox.depth',
      help: 'Messages that are not sent yet',
      labelNames: [],
      read: single(({ outbox }) => outbox.depth),
    },
    {
      name: 'lameduck.outbox.oldest',
      help: 'The age of the first message that is not sent yet, or 0 if there is none',
      seconds: true,
      labelNames: [],
      read: single(({ outbox }) => (outbox.oldestMs ?? 0) / 1000),
    },
    {
      name: 'lameduck.outbox.failed',
      help: 'Messages whose last send failed',
      labelNames: ['state'],
      read: from(({ outbox }) =>
        (['failing', 'parked'] as const).map((state) => ({ value: outbox[state], labels: { state } })),
      ),
    },
    {
      name: 'lameduck.outbox.blocked_keys',
      help: 'Keys that wait for a failing or parked message',
      labelNames: [],
      read: single(({ outbox }) => outbox.blockedKeys),
    },
    {
      name: 'lameduck.outbox.capped',
      help: '1 if that count of the outbox stopped at a cap, and so means "at least"',
      labelNames: ['count'],
      read: from(({ outbox }) =>
        OUTBOX_COUNTS.map((count) => ({ value: Number(outbox.capped.includes(count)), labels: { count } })),
      ),
    },
  ]
}
