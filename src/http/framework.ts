import { deferred } from '../common/wait.js'
import { wrapMethod } from '../common/wrap-method.js'
import type { Component, ComponentContext } from '../lifecycle/component.js'
import type { HttpDrain } from './drain.js'
import { type AnyHttpServer, drainingComponent, type HttpServerOptions } from './http-server.js'

export interface Framework {
  server: AnyHttpServer
  /** The object whose `close` users call. */
  app: object
  attach(drain: HttpDrain, context: ComponentContext): void
  /** Ends long connections, once the drain is over. */
  sayGoodbye(context: ComponentContext): unknown
  close(context: ComponentContext): unknown
}

/** Drains a framework's server, and runs the framework's own close once, in the close phase. */
export function frameworkComponent(owner: string, framework: Framework, options: HttpServerOptions): Component {
  const { server, app } = framework
  const closePhase = deferred<void>()
  let closing: Promise<unknown> | undefined
  let awaitsOwnCall = false

  /** The first caller begins the close, whether that is the stop, a signal handler or an `onClose` step. */
  function closeOnce(context: ComponentContext): Promise<unknown> {
    closing ??= closePhase.promise.then(() => {
      awaitsOwnCall = true
      return framework.close(context)
    })
    return closing
  }

  const http = drainingComponent(owner, server, options, {
    attached(drain, context) {
      framework.attach(drain, context)
      context.on('phase', ({ phase }) => phase === 'close' && closePhase.resolve())
      wrapMethod(app, 'close', (close, args) => {
        if (awaitsOwnCall || !context.stopping.aborted) {
          awaitsOwnCall = false
          return close(...args)
        }
        const [callback] = args
        // The component's own step reports a failure.
        const closed = closeOnce(context).catch(() => {})
        return closed.then(() => (typeof callback === 'function' ? callback() : undefined))
      })
    },
  })

  return {
    ...http,
    finish(context) {
      http.finish?.(context)
      return framework.sayGoodbye(context)
    },
    async close(context) {
      await closeOnce(context).finally(() => http.close?.(context))
    },
  }
}
