import { requireCount, requireFunctions } from '../common/errors.js'
import type { Component, ComponentContext } from '../lifecycle/component.js'
import { ConsumerEngine } from './engine.js'
import type { EngineQueue } from './queue.js'

/**
 * Builds the component hooks that polling and push consumers share. The caller adds the hooks that deliver messages.
 */
export function engineComponent<Message>(owner: string, queue: EngineQueue<Message>) {
  requireFunctions(owner, { handle: queue.handle, acknowledge: queue.acknowledge, release: queue.release })
  requireCount('concurrency', queue.concurrency ?? 1)
  requireCount('batchSize', queue.batchSize ?? 1)
  let engine: ConsumerEngine<Message>
  const hooks = {
    name: queue.name,
    attach(context: ComponentContext) {
      engine = new ConsumerEngine(queue, context)
    },
    announce: () => engine.releaseWaiting(),
    inFlight: () => engine.inFlight(),
    // A message whose handler was aborted goes back to its queue.
    lost: () => [],
    cut: () => engine.cut(),
    flush: () => engine.flush(),
    stats: () => engine.stats(),
  } satisfies Component
  return { hooks, engine: () => engine }
}
