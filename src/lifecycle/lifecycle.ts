// The lifecycle takes a service from start-up through the stop to the exit. This file is its public face.
//
// - service.ts holds the state, and decides when a stop begins.
// - stop.ts runs the six phases: announce, drain, finish, flush, close and exit.
// - budget.ts derives every deadline from the grace period, and traffic.ts tells when the drain may end.
// - component.ts is the interface that servers, consumers and adapters implement.
// - report-builder.ts collects what was lost and what failed.
// - process/ owns the signals, uncaught errors, the app's own signal handlers and the exit.

import { invalidOption, refuseUnknownOptions } from '../common/errors.js'
import { refuseMisspeltHooks } from './misspelt-hooks.js'
import { ManagedService } from './service.js'
import { markHandedOut } from './time-left.js'
import type { Lifecycle, LifecycleOptions, Work } from './types.js'

const OPTIONS = ['gracePeriod', 'drainDelay', 'drainLimit', 'logger', 'signals']

/** Under this key on `process`, the preload leaves the function that hands its lifecycle to the app. */
export const PRELOAD = Symbol.for('lameduck.preload')

/**
 * Takes charge of how this process starts and stops. Under `lameduck/register` it returns the preload's lifecycle.
 *
 * @example
 * const life = createLifecycle()
 * life.onClose('db', () => pool.end())
 * life.add(httpServer(app.listen(3000)))
 * await life.start()
 */
export function createLifecycle(options: LifecycleOptions = {}): Lifecycle {
  refuseUnknownOptions('createLifecycle', options, OPTIONS)
  const fromPreload: typeof createLifecycle | undefined = Reflect.get(process, PRELOAD)
  return fromPreload && options.signals !== false ? fromPreload(options) : lifecycleOf(new ManagedService(options))
}

/** Returns the public `Lifecycle` of a service. */
export function lifecycleOf(service: ManagedService): Lifecycle {
  const { readiness, trackedWork } = service

  function addStep(hook: 'close' | 'exit', name: string, step: () => unknown): void {
    if (typeof step !== 'function') {
      throw invalidOption("A step takes a name and a function, as in life.onClose('db', () => pool.end()).")
    }
    service.join({ name, [hook]: () => step() })
  }

  return {
    get budget() {
      return service.budget
    },
    stopping: service.stopping.signal,
    get aborting() {
      return markHandedOut(service.aborting.signal)
    },
    timeLeft: service.timeLeft,
    get ready() {
      return readiness.status === 'ready'
    },
    add(component) {
      if (typeof component?.name !== 'string' || typeof component === 'function') {
        throw invalidOption(
          'life.add takes a component, such as httpServer(server), or an object with a name and hooks.',
        )
      }
      refuseMisspeltHooks(component)
      service.add(component)
      return component
    },
    onClose: (name, step) => addStep('close', name, step),
    onExit: (name, step) => addStep('exit', name, step),
    track<Result>(first: string | Work<Result>, second?: Work<Result>) {
      return typeof first === 'string' ? trackedWork.run(first, second as Work<Result>) : trackedWork.run('work', first)
    },
    readyWhen: (name, check, { timeout } = {}) => readiness.addCheck(name, check, timeout),
    setReady: (ready) => readiness.set('switchedOn', ready),
    on: (name, listener) => service.events.on(name, listener),
    start: () => service.start(),
    shutdown: (reason = 'shutdown') => service.shutdown(reason),
  }
}
