import type { EventEmitter } from 'node:events'
import { constants } from 'node:os'
import { inspect } from 'node:util'
import { invalidOption } from '../../common/errors.js'
import { splitList } from '../../common/text.js'
import { wrapMethod } from '../../common/wrap-method.js'
import type { Environment } from '../platforms.js'
import type { LifecycleOptions } from '../types.js'

export type Signal = NodeJS.Signals
type SignalHandler = (signal: Signal, number: number) => unknown

const DEFAULT_SIGNALS: readonly Signal[] = ['SIGTERM', 'SIGINT']
const UNCATCHABLE = ['SIGKILL', 'SIGSTOP']

/** Returns the code that a shell reports for a process that this signal has ended. */
export function exitCodeOf(signal: Signal): number {
  return 128 + constants.signals[signal]
}

/** Takes the stop signals from the option, else from `LAMEDUCK_SIGNALS`, else from the default. */
export function resolveSignals(option: LifecycleOptions['signals'], env: Environment): readonly Signal[] {
  const fromVariable = option === undefined || option === true
  const listed = splitList(env.LAMEDUCK_SIGNALS ?? '')
  if (fromVariable && listed.length === 0) return DEFAULT_SIGNALS
  const given: unknown = fromVariable ? listed : option
  const isCatchable = (name: string) => Object.hasOwn(constants.signals, name) && !UNCATCHABLE.includes(name)
  if (Array.isArray(given) && given.length > 0 && given.every(isCatchable)) return given
  throw invalidOption(
    fromVariable
      ? `LAMEDUCK_SIGNALS is ${inspect(env.LAMEDUCK_SIGNALS)}. List signals that a process can catch, as in SIGTERM,SIGQUIT.`
      : `signals is ${inspect(option)}. Give false, or a list of signals that a process can catch, as in ['SIGTERM', 'SIGQUIT'].`,
  )
}

/**
 * Listens for the stop signals, and keeps those signals from every other listener, present and future.
 *
 * Each other listener is swapped for a placeholder that does nothing. Like Node's own wrapper for `once`, it names the
 * original in its `listener` field, so `process.off` and `process.listeners` work as their callers expect.
 */
export class SignalListeners {
  #signals: readonly Signal[] = []
  readonly #onSignal: (signal: Signal) => void
  readonly #ours = new Map<Signal, () => void>()
  /** Maps each placeholder to the listener that it stands for. */
  readonly #originals = new WeakMap<object, SignalHandler>()

  constructor(onSignal: (signal: Signal) => void) {
    this.#onSignal = onSignal
    // No signal is delivered before a microtask, so a listener is always swapped in time.
    const onChange = (name: Signal) => this.#signals.includes(name) && queueMicrotask(() => this.#takeOver(name))
    process.on('newListener' as string, onChange)
    process.on('removeListener' as string, onChange)
  }

  listenTo(signals: readonly Signal[]): void {
    const dropped = this.#signals.filter((signal) => !signals.includes(signal))
    this.#signals = signals
    for (const signal of dropped) process.off(signal, this.#ourListener(signal))
    for (const signal of signals) this.#takeOver(signal)
  }

  /** Returns the other listeners of a signal, each as a function that calls it as Node would have. */
  othersOf(signal: Signal): (() => unknown)[] {
    return this.#rawOthersOf(signal).map((listener) => () => {
      const original = this.#originals.get(listener) ?? listener
      if ('listener' in original) process.off(signal, listener)
      return this.#withOursHidden(() => original.call(process, signal, constants.signals[signal]))
    })
  }

  #rawOthersOf(signal: Signal): SignalHandler[] {
    return process.rawListeners(signal).filter((listener) => listener !== this.#ours.get(signal)) as SignalHandler[]
  }

  #ourListener(signal: Signal): () => void {
    const listener = this.#ours.get(signal) ?? (() => this.#onSignal(signal))
    this.#ours.set(signal, listener)
    return listener
  }

  #takeOver(signal: Signal): void {
    if (!this.#signals.includes(signal)) return
    const ours = this.#ourListener(signal)
    if (!process.listeners(signal).includes(ours)) process.prependListener(signal, ours)
    const others = this.#rawOthersOf(signal)
    if (others.every((listener) => this.#originals.has(listener))) return
    // All the listeners are added again, so that they keep their order.
    for (const listener of others) {
      process.off(signal, listener)
      process.on(signal, this.#originals.has(listener) ? listener : this.#placeholderFor(signal, listener))
    }
  }

  #placeholderFor(signal: Signal, original: SignalHandler): SignalHandler {
    const placeholder: SignalHandler = (...args) => {
      if (this.#signals.includes(signal)) return
      if ('listener' in original) process.off(signal, placeholder)
      original.apply(process, args)
    }
    this.#originals.set(placeholder, original)
    return Object.assign(placeholder, { listener: Reflect.get(original, 'listener') ?? original })
  }

  /**
   * Hides the lifecycle's listeners during `call`. Handlers such as signal-exit's count the listeners, and act only if
   * theirs is the only one.
   */
  #withOursHidden(call: () => unknown): unknown {
    const ours: unknown[] = [...this.#ours.values()]
    // Node counts a signal's listeners whenever one is removed, and stops catching the signal if it finds none. A
    // repeated signal would then end the process, so the lifecycle's listeners are shown during each removal.
    let isRemoving = false
    const beginRemoval = () => {
      isRemoving = true
    }
    const endRemoval = () => {
      isRemoving = false
    }
    const emitter: EventEmitter = process
    emitter.prependListener('removeListener', beginRemoval).on('removeListener', endRemoval)
    const undoWraps = [
      wrapMethod(process, 'listeners', (listeners, args) =>
        (listeners(...args) as unknown[]).filter((listener) => isRemoving || !ours.includes(listener)),
      ),
      wrapMethod(process, 'listenerCount', (_, [name]) => process.listeners(name as Signal).length),
    ]
    try {
      return call()
    } finally {
      for (const undo of undoWraps) undo()
      emitter.off('removeListener', beginRemoval).off('removeListener', endRemoval)
    }
  }
}
