import { setFlagsFromString } from 'node:v8'
import { runInNewContext } from 'node:vm'

const MIN_PAUSE_MS = 100
/** Collections may take this share of the time, since requests are served meanwhile. */
const MAX_TIME_SHARE = 0.05

let collect: (() => void) | undefined
let nextAllowedAt = 0

/**
 * Runs the garbage collector soon, unless it has just run. A `WeakRef` then tells whether any code can still reach its
 * object. The collection waits for a later turn of the event loop, because `deref()` keeps an object alive until the
 * end of the current turn.
 */
export function collectGarbageSoon(): void {
  if (performance.now() < nextAllowedAt) return
  nextAllowedAt = Number.POSITIVE_INFINITY
  setImmediate(() => {
    const began = performance.now()
    collect ??= globalThis.gc ?? exposeCollector()
    collect()
    nextAllowedAt = performance.now() + Math.max(MIN_PAUSE_MS, (performance.now() - began) / MAX_TIME_SHARE)
  })
}

/** V8 gives `gc()` only to a context that is created while the flag is set, so the app's globals stay unchanged. */
function exposeCollector(): () => void {
  setFlagsFromString('--expose-gc')
  const gc = runInNewContext('gc')
  setFlagsFromString('--no-expose-gc')
  return gc
}
