import type { EventEmitter } from 'node:events'
import type { Job, Worker } from 'bullmq'
import { unsupportedLibrary } from '../../common/libraries.js'

/** Every fetched job passes through these three methods of a Worker, in this order. */
const JOB_METHODS = ['nextJobFromJobData', 'processJob', 'callProcessJob']

interface RedisClient {
  status: string
  lrange(key: string, start: number, stop: number): Promise<string[]>
  get(key: string): Promise<string | null>
}

/** A Worker's link to Redis, which BullMQ 6 calls a backend and BullMQ 5 a connection. */
export interface BullConnection extends Pick<EventEmitter, 'on'> {
  /** A backend other than Redis has no client. */
  client?: Promise<RedisClient>
  close(force: boolean): Promise<void>
}

interface WorkerInternals {
  getBackend?(): BullConnection
  connection?: BullConnection
  blockingConnection?: BullConnection
  lockManager?: { trackedJobs?: Map<string, { token: string }> }
  Job: typeof Job
}

const internalsOf = (worker: Worker) => worker as unknown as WorkerInternals

export function requireInternals(owner: string, worker: Worker): void {
  const unsupported = (problem: string) => unsupportedLibrary(owner, 'bullmq', '5 or 6', problem)
  const missing = JOB_METHODS.find((name) => typeof Reflect.get(worker, name) !== 'function')
  if (missing) throw unsupported(`its Worker has no ${missing}()`)
  if (!connectionsOf(worker).every((each) => typeof each?.close === 'function')) {
    throw unsupported('the connections of its Worker cannot be found')
  }
}

/** The connection that carries the commands comes first. */
export function connectionsOf(worker: Worker): [BullConnection, ...BullConnection[]] {
  const internals = internalsOf(worker)
  const found = internals.getBackend ? [internals.getBackend()] : [internals.connection, internals.blockingConnection]
  return found as [BullConnection, ...BullConnection[]]
}

/**
 * Returns the token of each lock that the Worker holds, by job id. If the Worker keeps no list of its locks, Redis is
 * asked.
 */
export async function locksOf(worker: Worker): Promise<Map<string, string>> {
  const tracked = internalsOf(worker).lockManager?.trackedJobs
  if (tracked instanceof Map) return new Map([...tracked].map(([id, { token }]) => [id, token]))
  const client = await connectionsOf(worker)[0].client
  if (!client) throw new Error('its Worker has neither a list of locks nor a Redis client')
  const active = await client.lrange(worker.toKey('active'), 0, -1)
  const tokens = await Promise.all(active.map((id) => client.get(`${worker.toKey(id)}:lock`)))
  const locks = active.map((id, index) => [id, tokens[index] ?? ''] as const)
  return new Map(locks.filter(([, token]) => token.startsWith(`${worker.id}:`)))
}

/** The class of the Worker's jobs, from the service's own copy of BullMQ. */
export function jobClassOf(worker: Worker): typeof Job {
  return internalsOf(worker).Job
}

/**
 * Reads a job from Redis, with the token that allows moving it. Resolves to undefined if the Worker no longer holds the
 * lock.
 */
export async function lockedJob(worker: Worker, id: string): Promise<Job | undefined> {
  const job = await jobClassOf(worker).fromId(worker, id)
  const token = (await locksOf(worker)).get(id)
  return job && token ? Object.assign(job, { token }) : undefined
}

/** Early releases of BullMQ 5 have no `moveToWait`. A delay of zero spends no attempt either. */
export async function handBack(job: Job): Promise<void> {
  if (typeof job.moveToWait === 'function') await job.moveToWait(job.token)
  else await job.moveToDelayed(Date.now(), job.token)
}
