import { deferred } from '../common/wait.js'
import { wrapMethod } from '../common/wrap-method.js'
import type { Component, ComponentContext } from '../lifecycle/component.js'
import type { HttpDrain } from './drain.js'
import { type AnyHttpServer, drainingComponent, type HttpServerOptions } from './http-server.js'

/** Describes a framework's app that has a close sequence of its own, as Fastify's and Nest's do. */
export interface Framework {
  server: AnyHttpServer
  /** The object whose `close` users call. */
  app: object
  /** Called inside `life.add()`, so that the framework can give the drain more servers. */
  attach(drain: HttpDrain, context: ComponentContext): void
  /** Ends long-lived connections. It is called once the drain is over. */
  endLongConnections(context: ComponentContext): unknown
  close(context: ComponentContext): unknown
}

/** Drains a framework's server, and runs the framework's own close once, in the close phase. */
export function frameworkComponent(owner: string, framework: Framework, options: HttpServerOptions): Component {
  const { server, app } = framework
  const closePhase = deferred<void>()
  let closing: Promise<unknown> | undefined
  let expectsOwnCall = false

  /**
   * Closes the app in the close phase. The stop, a signal handler and an `onClose` step may all ask, and share one
   * close.
   */
  function closeOnce(context: ComponentContext): Promise<unknown> {
    closing ??= closePhase.promise.then(() => {
      expectsOwnCall = true
      return framework.close(context)
    })
    return closing
  }

  const http = drainingComponent(owner, server, options, {
    attached(drain, context) {
      framework.attach(drain, context)
      context.on('phase', ({ phase }) => phase === 'close' && closePhase.resolve())
      wrapMethod(app, 'close', (close, args) => {
        if (expectsOwnCall || !context.stopping.aborted) {
          expectsOwnCall = false
          return close(...args)
        }
        const [callback] = args
        // The component's `close` hook reports a failure, so this caller need not see it.
        const closed = closeOnce(context).catch(() => {})
        return closed.then(() => (typeof callback === 'function' ? callback() : undefined))
      })
    },
  })

  return {
    ...http,
    finish(context) {
      http.finish?.(context)
      return framework.endLongConnections(context)
    },
    async close(context) {
      await closeOnce(context).finally(() => http.close?.(context))
    },
  }
}
