import type { Component, ComponentContext } from '../lifecycle/component.js'
import { deferred } from '../lifecycle/wait.js'
import type { HttpDrain } from './drain.js'
import { type AnyHttpServer, drainingComponent, type HttpServerOptions } from './http-server.js'
import { wrapMethod } from './wrap-method.js'

export interface Framework {
  server: AnyHttpServer
  /** The object whose `close` users call. */
  app: object
  attach(drain: HttpDrain, context: ComponentContext): void
  /** Ends long connections, once the drain is over. */
  sayGoodbye(context: ComponentContext): unknown
  close(context: ComponentContext): unknown
}

const CONNECTION_CLOSERS = ['closeIdleConnections', 'closeAllConnections', 'closeHttp2Sessions']

/** Drains a framework's server, and runs the framework's own close in the close phase, with the listener kept open. */
export function frameworkComponent(owner: string, framework: Framework, options: HttpServerOptions): Component {
  const { server, app } = framework
  const closed = deferred<void>()
  let closing = false
  let drain: HttpDrain
  let releaseServer: (() => void) | undefined

  const http = drainingComponent(owner, server, options, (attached, context) => {
    drain = attached
    framework.attach(drain, context)
    // A leftover signal handler that calls app.close() would otherwise close everything under live requests.
    wrapMethod(app, 'close', (close, args) => {
      if (closing || !context.stopping.aborted) return close(...args)
      const [callback] = args
      return closed.promise.then(() => (typeof callback === 'function' ? callback() : undefined))
    })
  })

  return {
    ...http,
    finish(context) {
      http.finish?.(context)
      return framework.sayGoodbye(context)
    },
    async close(context) {
      closing = true
      drain.takeOverProbes()
      releaseServer = holdOpen(server)
      try {
        await framework.close(context)
      } finally {
        closed.resolve()
      }
    },
    exit(context) {
      releaseServer?.()
      return http.exit?.(context)
    },
  }
}

/** Lets the framework believe that it has closed the server, which must answer liveness until the exit. */
function holdOpen(server: AnyHttpServer): () => void {
  let held = true
  for (const name of CONNECTION_CLOSERS) wrapMethod(server, name, (close, args) => (held ? undefined : close(...args)))
  wrapMethod(server, 'close', (close, [callback]) => {
    if (!held) return close(callback)
    if (typeof callback === 'function') process.nextTick(callback)
    return server
  })
  return () => {
    held = false
  }
}
