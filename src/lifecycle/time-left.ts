// A lifecycle stores two facts on its abort signals: the time that is left, and whether the app has read
// `life.aborting`. The keys are global symbols, so the preload's copy of this code and the package's both find them.

const TIME_LEFT = Symbol.for('lameduck.timeLeft')

/** Lets code that was handed only one of a lifecycle's signals ask how much time is left. */
export function attachTimeLeft(signal: AbortSignal, timeLeft: () => number): void {
  Object.defineProperty(signal, TIME_LEFT, { value: timeLeft })
}

/**
 * Returns the time left on a lifecycle's signal, or on a signal that `AbortSignal.any` made from one. For any other
 * signal it returns `Infinity`.
 */
export function timeLeftOn(signal: AbortSignal | undefined): number {
  if (!signal) return Number.POSITIVE_INFINITY
  const own: number | undefined = Reflect.get(signal, TIME_LEFT)?.()
  return own ?? Math.min(...sourcesOf(signal).map(timeLeftOn))
}

/** The key of Node's private field. It is undefined until it has been looked for, and null if it was not found. */
let sourcesField: symbol | null | undefined

/**
 * Returns the signals from which `AbortSignal.any` made `signal`. Node keeps them in a private field. Without that
 * field the deadline is not known ahead, but it still holds, because the signal aborts with its source.
 */
function sourcesOf(signal: AbortSignal): AbortSignal[] {
  if (sourcesField === undefined) sourcesField = findSourcesField()
  return sourcesField ? signalsIn(signal, sourcesField) : []
}

/** The field is found by what it holds for a signal whose source is known, so its name does not matter. */
function findSourcesField(): symbol | null {
  const source = new AbortController().signal
  const derived = AbortSignal.any?.([source]) ?? {}
  return Object.getOwnPropertySymbols(derived).find((field) => signalsIn(derived, field).includes(source)) ?? null
}

function signalsIn(signal: object, field: symbol): AbortSignal[] {
  const references: Iterable<WeakRef<AbortSignal> | undefined> | undefined = Reflect.get(signal, field)
  if (typeof references?.[Symbol.iterator] !== 'function') return []
  return [...references].flatMap((reference) => reference?.deref?.() ?? [])
}

const HANDED_OUT = Symbol.for('lameduck.handedOut')

/** Records that the app has read `life.aborting`. */
export function markHandedOut(signal: AbortSignal): AbortSignal {
  Reflect.set(signal, HANDED_OUT, true)
  return signal
}

/**
 * Whether the app has ever read `life.aborting`. If the app has not, none of its work can have obeyed that signal, so
 * work that ends after the abort has run to completion.
 */
export function appHasRead(aborting: AbortSignal): boolean {
  return HANDED_OUT in aborting
}
