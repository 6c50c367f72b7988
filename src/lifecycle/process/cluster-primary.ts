import cluster, { type Worker } from 'node:cluster'
import { EventEmitter } from 'node:events'
import { LameduckError } from '../../common/errors.js'
import { pause, within } from '../../common/wait.js'
import type { Component, ComponentContext } from '../component.js'
import type { SignalHandlers } from './signal-handlers.js'
import { exitCodeOf, type Signal } from './signals.js'

/** The flush step stops waiting this long before its timeout, so that only the exit step can fail on a slow worker. */
const TIMEOUT_MARGIN_MS = 20
/** A worker must have begun its stop before the primary's own handler tells it to close. */
const HANDLER_DELAY_MS = 100
const POLL_MS = 10

export function hasWorkers(): boolean {
  return Object.keys(cluster.workers ?? {}).length > 0
}

/**
 * Returns the component that passes the signal on to the workers of a `node:cluster` primary. The primary must outlive
 * its workers, since Node ends a worker at once when its primary exits. The workers have the same budget as the
 * primary, so they get until the exit deadline.
 *
 * The primary's own signal `handlers` cannot wait for the close phase, because the primary talks to its workers through
 * them. The handlers run right after the listening workers have been signalled, and get the first chance to stop the
 * other workers.
 */
export function clusterWorkers(signal: Signal, handlers: SignalHandlers | undefined): Component {
  const running = new Map<Worker, Promise<void>>()
  const signalled = new Set<Worker>()

  function watch(worker: Worker, context: ComponentContext): void {
    // Primaries read this flag to tell a planned exit from one that calls for a replacement.
    worker.exitedAfterDisconnect = true
    const exited = new Promise<void>((resolve) => {
      worker.once('exit', (code: number | null, endedBy: Signal | null) => {
        running.delete(worker)
        const isAppsChoice = endedBy === signal && !signalled.has(worker)
        const problem = `worker ${worker.id} ${endedBy ? `was ended by ${endedBy}` : `exited with code ${code}`}`
        if (code !== 0 && code !== exitCodeOf(signal) && !isAppsChoice) {
          context.fail(new LameduckError('LAMEDUCK_WORKER_FAILED', problem))
        }
        resolve()
      })
    })
    running.set(worker, exited)
  }

  function passSignalOn(to: (worker: Worker) => boolean = () => true): void {
    for (const worker of running.keys()) {
      if (signalled.has(worker) || !to(worker)) continue
      signalled.add(worker)
      worker.process.kill(signal)
    }
  }

  const allExited = () => Promise.all(running.values())
  return {
    name: 'cluster',
    announce(context) {
      cluster.fork = workerThatNeverStarts
      for (const worker of Object.values(cluster.workers ?? {})) if (worker && !worker.isDead()) watch(worker, context)
      passSignalOn((worker) => !handlers || Reflect.get(worker, 'state') === 'listening')
      if (!handlers) return
      const callHandlers = () => handlers.call(context)
      setTimeout(callHandlers, HANDLER_DELAY_MS)
      // A worker that exits before that delay is over must not find the primary unaware of the stop.
      for (const worker of running.keys()) worker.prependOnceListener('disconnect', callHandlers)
    },
    async flush({ timeLeft }) {
      const reservedMs = timeLeft() / 4
      while (handlers && !handlers.wouldHaveExited && running.size > 0 && timeLeft() > reservedMs) await pause(POLL_MS)
      passSignalOn()
      await within(timeLeft() - TIMEOUT_MARGIN_MS, allExited())
    },
    exit: allExited,
  }
}

/**
 * Stands in for `cluster.fork` during the stop. Many primaries replace every worker that exits, and a worker that
 * started now would take requests and then die with the primary.
 */
function workerThatNeverStarts(): Worker {
  const child = Object.assign(new EventEmitter(), { send: () => false, kill: () => false, disconnect() {} })
  return Reflect.construct(Reflect.get(cluster, 'Worker'), [{ process: child }])
}
