import { setTimeout as sleep } from 'node:timers/promises'
import { MAX_TIMER_MS } from './duration.js'

/**
 * Resolves to true if `work` succeeds within `ms`, and to false if it is still pending then. Rejects as `work` does.
 * With `holdProcess: false`, the timer does not keep the process alive.
 */
export function within(ms: number, work: unknown, { holdProcess = true } = {}): Promise<boolean> {
  let timer: NodeJS.Timeout
  return new Promise<boolean>((resolve, reject) => {
    timer = setTimeout(resolve, Math.max(ms, 0), false)
    if (!holdProcess) timer.unref()
    Promise.resolve(work).then(() => resolve(true), reject)
  }).finally(() => clearTimeout(timer))
}

/** Returns a promise together with the function that resolves it. */
export function deferred<Value>(): { promise: Promise<Value>; resolve(value: Value): void } {
  let resolve!: (value: Value) => void
  const promise = new Promise<Value>((settle) => {
    resolve = settle
  })
  return { promise, resolve }
}

/** Sleeps, but no longer than until `signal` aborts. Never rejects. */
export function pause(ms: number, signal?: AbortSignal): Promise<void> {
  return sleep(Math.min(ms, MAX_TIMER_MS), undefined, { signal }).catch(() => {})
}
