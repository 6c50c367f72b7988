import { LameduckError } from '../../common/errors.js'
import { methodsOf } from '../../common/methods-of.js'
import type { Component } from '../../lifecycle/component.js'
import { RunningCalls } from './calls.js'
import { classNameOf, metadataOf, patch, requireMethods, unsupported } from './internals.js'
import type { AddPart } from './parts.js'
import type { Providers } from './providers.js'

type JobCallback = (...args: unknown[]) => unknown

interface SchedulerRegistry {
  getCronJobs(): Map<string, object>
  getIntervals(): string[]
  getInterval(name: string): unknown
  getTimeouts(): string[]
  getTimeout(name: string): unknown
}

/** Nest's orchestrator collects the decorated methods, and then creates a job for each. */
interface SchedulerOrchestrator {
  cronJobs?: Record<string, { target: JobCallback }>
}

/** The values are those of the scheduler's own `SchedulerType`. */
const KINDS = { cron: 1, timeout: 2, interval: 3 }
const GENERATED_NAME = /^[\da-f]{8}(-[\da-f]{4}){3}-[\da-f]{12}$/

type ScheduleKind = keyof typeof KINDS

export function findSchedules(providers: Providers, add: AddPart): void {
  for (const registry of providers.ofClass<SchedulerRegistry>('SchedulerRegistry')) {
    add(new ScheduledRuns(registry, providers))
  }
}

/**
 * Follows the runs of every job in a SchedulerRegistry, and skips runs that fall due during the stop. Nest puts the
 * jobs of decorated methods in the registry too.
 */
class ScheduledRuns implements Component {
  readonly name = 'scheduled'
  readonly #registry: SchedulerRegistry
  readonly #providers: Providers
  readonly #calls = new RunningCalls()
  readonly #followed = new WeakSet<object>()
  readonly #unnamedMethods: Partial<Record<ScheduleKind, string[]>> = {}
  #decoratedCrons: string[] = []
  #stopping = false

  constructor(registry: SchedulerRegistry, providers: Providers) {
    this.#registry = registry
    this.#providers = providers
  }

  attach(): void {
    const registry = this.#registry
    requireMethods(
      '@nestjs/schedule',
      registry,
      'getCronJobs',
      'getIntervals',
      'getInterval',
      'getTimeouts',
      'getTimeout',
    )
    const onAdd = (method: string, follow: (name: string, job: object) => void) => {
      patch('@nestjs/schedule', registry, method, (add, [name, job]) => {
        add(name, job)
        follow(String(name), job as object)
      })
    }
    onAdd('addCronJob', (name, job) => this.#followCron(name, job))
    onAdd('addInterval', (name, timer) => this.#followTimer('interval', name, timer))
    onAdd('addTimeout', (name, timer) => this.#followTimer('timeout', name, timer))
    for (const [name, job] of registry.getCronJobs()) this.#followCron(name, job)
    for (const name of registry.getIntervals()) this.#followTimer('interval', name, registry.getInterval(name))
    for (const name of registry.getTimeouts()) this.#followTimer('timeout', name, registry.getTimeout(name))
    for (const orchestrator of this.#providers.ofClass<SchedulerOrchestrator>('SchedulerOrchestrator')) {
      this.#followDecoratedCrons(orchestrator)
    }
  }

  /** The jobs stay in the registry until Nest removes them, because the app's own code may still look them up. */
  announce(): void {
    this.#stopping = true
  }

  inFlight(): Iterable<string> {
    return this.#calls.labels()
  }

  cut(): void {
    this.#calls.cut()
  }

  /**
   * Wraps decorated methods before their jobs exist. Nest starts a job before registering it, and a job that falls due
   * during its start runs at once.
   */
  #followDecoratedCrons(orchestrator: SchedulerOrchestrator): void {
    patch('@nestjs/schedule', orchestrator, 'mountCron', (mount, args) => {
      const jobs = orchestrator.cronJobs
      if (!jobs) throw unsupported('@nestjs/schedule', 'its orchestrator does not list its cron jobs')
      this.#decoratedCrons = Object.keys(jobs)
      for (const [name, job] of Object.entries(jobs)) job.target = this.#follow('cron', name, job.target)
      return mount(...args)
    })
  }

  /** By default a CronJob does not wait for its callbacks, so each callback is followed separately. */
  #followCron(name: string, job: object): void {
    const callbacks: unknown = Reflect.get(job, '_callbacks')
    if (!Array.isArray(callbacks)) throw unsupported('@nestjs/schedule', 'its CronJob does not list its callbacks')
    const followCallbacks = () => {
      for (const [index, callback] of callbacks.entries()) callbacks[index] = this.#follow('cron', name, callback)
    }
    patch('@nestjs/schedule', job, 'addCallback', (add, args) => {
      add(...args)
      followCallbacks()
    })
    followCallbacks()
  }

  /** The registry holds only the timer, so Node's private field `_onTimeout` is the one way to reach the callback. */
  #followTimer(kind: ScheduleKind, name: string, timer: unknown): void {
    // Neither a test's fake timer nor a timer's numeric id has the field.
    if (typeof timer !== 'object' || timer === null || classNameOf(timer) !== 'Timeout') return
    if (!('_onTimeout' in timer)) {
      const problem = `nestApp cannot work with Node ${process.versions.node}: a timer does not show its callback`
      throw new LameduckError('LAMEDUCK_UNSUPPORTED_LIBRARY', `${problem}. It needs Node 20 to 24.`)
    }
    if (typeof timer._onTimeout === 'function')
      timer._onTimeout = this.#follow(kind, name, timer._onTimeout as JobCallback)
  }

  #follow(kind: ScheduleKind, name: string, callback: JobCallback): JobCallback {
    if (this.#followed.has(callback)) return callback
    let label: string | undefined
    const run = (self: unknown, args: unknown[]) => {
      if (this.#stopping) return undefined
      label ??= `${kind} ${this.#readableName(kind, name)}`
      return this.#calls.follow(label, () => callback.apply(self, args))
    }
    function followed(this: unknown, ...args: unknown[]): unknown {
      return run(this, args)
    }
    this.#followed.add(followed)
    return followed
  }

  /**
   * Nest gives a random name to a job that has none. Such jobs are registered in the order of their methods, so the
   * position of a random name tells which method the job runs.
   */
  #readableName(kind: ScheduleKind, name: string): string {
    if (!GENERATED_NAME.test(name)) return name
    const registry = this.#registry
    const names = {
      cron: [...new Set([...this.#decoratedCrons, ...registry.getCronJobs().keys()])],
      interval: registry.getIntervals(),
      timeout: registry.getTimeouts(),
    }
    const generated = names[kind].filter((each) => GENERATED_NAME.test(each))
    this.#unnamedMethods[kind] ??= this.#providers.all().flatMap((instance) => unnamedMethodsOf(instance, kind))
    const methods = this.#unnamedMethods[kind]
    return (methods.length === generated.length && methods[generated.indexOf(name)]) || name
  }
}

function unnamedMethodsOf(instance: object, kind: ScheduleKind): string[] {
  const methods = methodsOf(Object.getPrototypeOf(instance))
  const isUnnamedJob = (method: object) =>
    metadataOf('SCHEDULER_TYPE', method) === KINDS[kind] && !metadataOf('SCHEDULER_NAME', method)
  return [...methods].filter(([, method]) => isUnnamedJob(method)).map(([key]) => `${classNameOf(instance)}.${key}`)
}
