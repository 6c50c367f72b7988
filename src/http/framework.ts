import type { Component, ComponentContext } from '../lifecycle/component.js'
import { deferClose } from './deferred-close.js'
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
  let closeOnce: () => Promise<unknown>

  const http = drainingComponent(owner, server, options, {
    attached(drain, context) {
      framework.attach(drain, context)
      closeOnce = deferClose(app, context, () => framework.close(context))
    },
  })

  return {
    ...http,
    finish(context) {
      http.finish?.(context)
      return framework.endLongConnections(context)
    },
    async close(context) {
      await closeOnce().finally(() => http.close?.(context))
    },
  }
}
