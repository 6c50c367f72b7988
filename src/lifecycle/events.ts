import { invalidOption, requireFunctions } from '../common/errors.js'
import type { Log } from './log.js'
import type { Failure, Phase, Report } from './report.js'

/** The events of `life.on`, each with the value that its listeners get. */
export interface LifecycleEvents {
  /** `life.ready` has changed to this value. */
  ready: boolean
  /** A phase begins, `elapsed` milliseconds after the signal. */
  phase: { phase: Phase; elapsed: number }
  /** A component or a step has failed, or an error was not caught. */
  failure: Failure
  /** Every close step is over. The `onExit` steps run next. */
  report: Report
}

type LifecycleListener<Name extends keyof LifecycleEvents> = (event: LifecycleEvents[Name]) => unknown

/** Emits the lifecycle's events. A listener's error is logged, and disturbs neither other listeners nor the stop. */
export class Events {
  readonly #log: Log
  readonly #listeners: { [Name in keyof LifecycleEvents]: Set<LifecycleListener<Name>> } = {
    ready: new Set(),
    phase: new Set(),
    failure: new Set(),
    report: new Set(),
  }

  constructor(log: Log) {
    this.#log = log
  }

  on<Name extends keyof LifecycleEvents>(name: Name, listener: LifecycleListener<Name>): () => void {
    if (!Object.hasOwn(this.#listeners, name)) {
      const names = Object.keys(this.#listeners).join(', ')
      const hint = 'To hear of the stop, listen for "abort" on the signal life.stopping.'
      throw invalidOption(`The lifecycle has no event "${String(name)}". Its events are ${names}. ${hint}`)
    }
    requireFunctions(`on('${name}', listener)`, { listener })
    this.#listeners[name].add(listener)
    return () => this.#listeners[name].delete(listener)
  }

  emit<Name extends keyof LifecycleEvents>(name: Name, event: LifecycleEvents[Name]): void {
    for (const listener of this.#listeners[name]) {
      const call = async () => listener(event)
      call().catch((err) => this.#log.error(`a listener of the ${name} event failed`, { err }))
    }
  }
}
