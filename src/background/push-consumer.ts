import { invalidOption, messageOf, refuseUnknownOptions, requireFunctions } from '../common/errors.js'
import { deferred } from '../common/wait.js'
import type { Component, ComponentContext } from '../lifecycle/component.js'
import { Outage } from './backoff.js'
import { brokerTimeoutMs, callBroker } from './broker-call.js'
import { engineComponent } from './engine-component.js'
import type { EngineQueue, QueueOptions } from './queue.js'

export interface Subscriber<Message> {
  /** Call this function for each message. After the signal, the message is released unstarted. */
  deliver(message: Message): void
  /** Call this function if the subscription ends by itself. `subscribe` is then called again, with backoff. */
  interrupted(error: unknown): void
}

type Unsubscribe = () => unknown

interface Subscribing<Message> {
  /**
   * Starts the deliveries, and returns the function that ends them at the signal. Acknowledgements must still work
   * after the deliveries have ended. After a throw, `subscribe` is called again with backoff.
   */
  subscribe(subscriber: Subscriber<Message>): Unsubscribe | Promise<Unsubscribe>
  /**
   * Returns true if an error from `subscribe` or `interrupted` will never go away. The service then stops, and exits 1.
   */
  isFatal?: ((error: unknown) => boolean) | undefined
}

export interface PushConsumerOptions<Message>
  extends Omit<QueueOptions<Message>, 'name' | 'reject'>,
    Subscribing<Message> {
  /** The consumer's name in logs and in the report. Default: `consumer`. */
  name?: string | undefined
  /**
   * Hands back a message whose handler threw, to be delivered again later. By default the message is released at once.
   */
  reject?: QueueOptions<Message>['reject']
}

const OPTIONS = 'name handle concurrency batchSize subscribe isFatal acknowledge release lease reject groupOf idOf lag'

/**
 * Consumes any queue whose client pushes messages. At the signal it unsubscribes, finishes what has started, hands
 * back the rest, and waits for the broker to confirm all that before anything closes.
 *
 * @example
 * life.add(pushConsumer({ concurrency: 8, handle, subscribe: ({ deliver }) => queue.listen(deliver), acknowledge, release }))
 */
export function pushConsumer<Message>(options: PushConsumerOptions<Message>): Component {
  refuseUnknownOptions('pushConsumer', options, OPTIONS.split(' '))
  return pushComponent('pushConsumer', { ...options, name: options.name ?? 'consumer', releasesAtOnce: true }).hooks
}

/** Builds the hooks of a push consumer, for an adapter that adds hooks and engine options of its own. */
export function pushComponent<Message>(owner: string, queue: EngineQueue<Message> & Subscribing<Message>) {
  requireFunctions(owner, { subscribe: queue.subscribe })
  const { name } = queue
  const { hooks, engine } = engineComponent(owner, queue)
  let unsubscribe: Unsubscribe | undefined
  let unsubscribing: Promise<unknown> | undefined

  async function subscribeUntilStop(context: ComponentContext): Promise<void> {
    const { stopping, log, fail } = context
    const outage = new Outage(name, log)
    while (!stopping.aborted) {
      const interruption = deferred<{ error: unknown }>()
      try {
        const given = await queue.subscribe({
          deliver: (message) => engine().deliver([message]),
          interrupted: (error) => interruption.resolve({ error }),
        })
        if (typeof given !== 'function') {
          return fail(invalidOption(`${owner} needs "subscribe" to return the function that ends the subscription.`))
        }
        unsubscribe = given
        if (stopping.aborted) return endSubscription(context)
        outage.over()
        throw (await interruption.promise).error
      } catch (error) {
        unsubscribe = undefined
        if (stopping.aborted) return
        if (queue.isFatal?.(error)) throw error
        await outage.failed('consume', error, stopping)
      }
    }
  }

  function endSubscription(context: ComponentContext): void {
    const end = unsubscribe
    if (!end) return
    unsubscribing = callBroker(brokerTimeoutMs(context), async () => end()).catch((err) => {
      context.log.warn(`${name} cannot unsubscribe: ${messageOf(err)}`, { component: name, err })
    })
  }

  const pushing = {
    ...hooks,
    start(context: ComponentContext) {
      subscribeUntilStop(context).catch(context.fail)
    },
    announce(context: ComponentContext) {
      endSubscription(context)
      hooks.announce()
    },
    // Messages may arrive until the broker confirms the end of the subscription, and the flush must wait for their
    // release.
    finish: () => unsubscribing,
  } satisfies Component
  return { hooks: pushing, engine }
}
