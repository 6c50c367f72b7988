import { invalidOption, requireFunctions } from '../common/errors.js'
import type { Log } from './log.js'
import type { Failure, Phase, Report } from './report.js'

export interface LifecycleEvents {
  /** `life.ready` changed. */
  ready: boolean
  /** A phase begins, `elapsed` milliseconds after the signal. */
  phase: { phase: Phase; elapsed: number }
  failure: Failure
  /** Everything has closed. */
  report: Report
}

type Listener<Name extends keyof LifecycleEvents> = (event: LifecycleEvents[Name]) => unknown

/** A listener that throws or rejects is logged, and disturbs neither the others nor the stop. */
export class Events {
  readonly #log: Log
  readonly #listeners: { [Name in keyof LifecycleEvents]: Set<Listener<Name>> } = {
    ready: new Set(),
    phase: new Set(),
    failure: new Set(),
    report: new Set(),
  }

  constructor(log: Log) {
    this.#log = log
  }

  on<Name extends keyof LifecycleEvents>(name: Name, listener: Listener<Name>): () => void {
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
