import { deferred } from '../common/wait.js'
import { wrapMethod } from '../common/wrap-method.js'
import type { ComponentContext } from '../lifecycle/component.js'

/**
 * Holds back a framework's `app.close()` during the stop, so that it runs once, in the close phase. Before the stop,
 * `app.close()` works as it does without lameduck.
 *
 * `closeApp` must call `app.close()`. The returned function begins that one close, or joins it. A caller waits for the
 * close phase and not for the component's own step, which may be queued behind the caller.
 */
export function deferClose(app: object, context: ComponentContext, closeApp: () => unknown): () => Promise<unknown> {
  const closePhase = deferred<void>()
  let closedBeforeStop: unknown
  let closing: Promise<unknown> | undefined
  let expectsOwnCall = false

  function closeOnce(): Promise<unknown> {
    // A Nest microservice returns from a second close at once, even while the first is still running its hooks.
    closing ??= Promise.allSettled([closePhase.promise, closedBeforeStop]).then(() => {
      expectsOwnCall = true
      return closeApp()
    })
    return closing
  }

  context.on('phase', ({ phase }) => phase === 'close' && closePhase.resolve())
  wrapMethod(app, 'close', (close, args) => {
    if (!context.stopping.aborted) {
      closedBeforeStop = close(...args)
      return closedBeforeStop
    }
    if (expectsOwnCall) {
      expectsOwnCall = false
      return close(...args)
    }
    const [callback] = args
    // The component's own step reports a failure.
    const closed = closeOnce().catch(() => {})
    return closed.then(() => (typeof callback === 'function' ? callback() : undefined))
  })
  return closeOnce
}
