import type { Worker } from 'bullmq'
import { LameduckError, messageOf } from '../../common/errors.js'
import type { ComponentContext } from '../../lifecycle/component.js'
import { connectionsOf } from './internals.js'

/**
 * Logs outages, and fails the component once the Redis client has given up reconnecting. BullMQ would silently wait for
 * ever.
 */
export function watchConnection(name: string, worker: Worker, context: ComponentContext): void {
  const { log, stopping } = context
  const [connection] = connectionsOf(worker)
  const fail = (cause: unknown) => {
    if (stopping.aborted) return
    const message = `can take no more jobs: ${messageOf(cause)}`
    context.fail(new LameduckError('LAMEDUCK_CONNECTION_LOST', message, { cause }))
  }
  async function requireConnection(): Promise<unknown> {
    if ((await connection.client)?.status !== 'end') return worker.waitUntilReady()
    throw new Error('its Redis client has ended. Give it a retryStrategy that goes on, and close it in life.onClose.')
  }
  const check = () => void requireConnection().catch(fail)

  let down = false
  worker.on('error', (err: NodeJS.ErrnoException) => {
    // A refusal from every address of a host has a code and no message.
    log.warn(`${name} got an error from BullMQ: ${messageOf(err) || err.code}`, { component: name, err })
  })
  worker.on('closing', () => fail('its Worker was closed. Leave that to the lifecycle.'))
  worker.on('ioredis:close', () => {
    if (!down) log.warn(`${name} has no connection to Redis`, { component: name })
    down = true
    check()
  })
  connection.on('ready', () => {
    if (down) log.info(`${name} has recovered`, { component: name })
    down = false
  })
  check()
}
