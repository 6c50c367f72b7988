import type { Worker } from 'bullmq'
import { adoptWorker, isAdopted } from '../bullmq/adopt.js'
import { classNameOf, patch, unsupported } from './internals.js'
import type { AddPart } from './parts.js'
import type { Providers } from './providers.js'

interface WorkerHost {
  /** This getter throws until Nest has created the Worker. */
  readonly worker: Worker
}

interface NestQueue {
  name: string
  opts?: { processors?: unknown[] }
}

/** Adds a part for each Worker of @nestjs/bullmq. Nest still creates and starts the Workers. */
export function findProcessors(providers: Providers, add: AddPart): void {
  const adopt = (worker: Worker | undefined) => {
    if (worker && !isAdopted(worker)) add(adoptWorker('nestApp', `queue ${worker.name}`, worker))
  }
  const hosts = providers.ofClass<WorkerHost>('WorkerHost')
  // The check for QueueBase leaves out the queues of the older @nestjs/bull, whose explorer has the same class name.
  const queues = providers.ofClass<NestQueue>('QueueBase').filter(({ opts }) => opts?.processors?.length)
  if (hosts.length + queues.length === 0) return

  const explorer = providers.ofClass('BullExplorer').find((each) => 'registerWorkers' in each)
  if (!explorer) {
    if (providers.ofClass('BullRegistrar').length + providers.ofClass('BullExplorer').length === 0) return
    throw unsupported('@nestjs/bullmq', 'it has no BullExplorer with registerWorkers()')
  }
  const adoptHosts = () => {
    for (const host of hosts) adopt(workerOf(host))
  }
  patch('@nestjs/bullmq', explorer, 'registerWorkers', (register, args) => {
    register(...args)
    adoptHosts()
  })
  adoptHosts()
  if (queues.length > 0) adoptAtFirstFetch(explorer, new Set(queues.map(({ name }) => name)), adopt)
}

function workerOf(host: WorkerHost): Worker | undefined {
  if (!('worker' in (host as object))) throw unsupported('@nestjs/bullmq', `${classNameOf(host)} has no worker`)
  try {
    return host.worker
  } catch {
    return undefined
  }
}

/**
 * Nest keeps the Workers of a queue's `processors` option in a closure. Each can be reached only through its class,
 * when it first fetches a job.
 */
function adoptAtFirstFetch(explorer: object, queues: Set<string>, adopt: (worker: Worker) => void): void {
  const prototype = Reflect.get(explorer.constructor, '_workerClass')?.prototype
  if (!prototype) throw unsupported('@nestjs/bullmq', 'its BullExplorer does not show its class of Worker')
  patch<Worker>('@nestjs/bullmq', prototype, 'nextJobFromJobData', (takeJob, args, worker) => {
    if (isAdopted(worker) || !queues.has(worker.name)) return takeJob(...args)
    adopt(worker)
    // Adoption has wrapped this method on the Worker itself, and the first job must pass through that wrapper too.
    return Reflect.get(worker, 'nextJobFromJobData').apply(worker, args)
  })
}
