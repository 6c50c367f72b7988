import cluster, { type Worker } from 'node:cluster'
import { EventEmitter } from 'node:events'
import { LameduckError } from '../../common/errors.js'
import { pause, within } from '../../common/wait.js'
import type { Component, ComponentContext } from '../component.js'
import type { SignalHandlers } from './signal-handlers.js'
import { exitCodeOf, type Signal } from './signals.js'

/** The wait ends this long before its step would time out, so that only the last one counts as a failure. */
const MARGIN_MS = 20
/** A worker must have begun its stop before the primary's own handler tells it to close. */
const HEAD_START_MS = 100
const POLL_MS = 10

export function hasWorkers(): boolean {
  return Object.keys(cluster.workers ?? {}).length > 0
}

/**
 * Passes the signal on to the workers of a `node:cluster` primary, and outlives them, since Node ends a worker at once
 * when its primary goes. They have the same budget, so they get until the exit deadline.
 *
 * The primary's own `handlers` cannot wait for the close phase, because they are how it talks to its workers. They run
 * right after the workers that serve have the signal, and get the first chance to stop the others.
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
      setTimeout(callHandlers, HEAD_START_MS)
      // A worker that exits sooner than that must not find the primary unaware of the stop.
      for (const worker of running.keys()) worker.prependOnceListener('disconnect', callHandlers)
    },
    async flush({ timeLeft }) {
      const lastCallMs = timeLeft() / 4
      while (handlers && !handlers.wouldHaveExited && running.size > 0 && timeLeft() > lastCallMs) await pause(POLL_MS)
      passSignalOn()
      await within(timeLeft() - MARGIN_MS, allExited())
    },
    exit: allExited,
  }
}

/** Many primaries replace every worker that exits. One that started now would take requests, and die with the primary. */
function workerThatNeverStarts(): Worker {
  const child = Object.assign(new EventEmitter(), { send: () => false, kill: () => false, disconnect() {} })
  return Reflect.construct(Reflect.get(cluster, 'Worker'), [{ process: child }])
}
