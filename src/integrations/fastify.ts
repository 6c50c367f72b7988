import { invalidOption } from '../common/errors.js'
import { type Framework, frameworkComponent } from '../http/framework.js'
import type { AnyHttpServer, HttpServerOptions } from '../http/http-server.js'
import type { Component } from '../lifecycle/component.js'
import { extraServersOf, runPreCloseHooks } from './fastify/internals.js'

/** What `Fastify()` returns, whatever its server, logger and type provider. */
export interface FastifyApp {
  readonly server: AnyHttpServer
  close(): PromiseLike<unknown>
}

/**
 * Drains a Fastify app as `httpServer` does. Its `preClose` hooks run when the drain is over, and its `onClose` hooks
 * in the close phase. Listen before or after adding it.
 *
 * @example
 * life.add(fastifyApp(app))
 */
export function fastifyApp(app: FastifyApp, options: HttpServerOptions = {}): Component {
  if (!app?.server || typeof app.close !== 'function') {
    throw invalidOption('fastifyApp takes the app that Fastify() returns, not its server or what listen() returns.')
  }
  const forEachExtraServer = extraServersOf(app)
  const framework: Framework = {
    app,
    server: app.server,
    attach: (drain) => forEachExtraServer((server) => drain.watch(server)),
    endLongConnections: (context) => runPreCloseHooks(app, context),
    close: () => app.close(),
  }
  return frameworkComponent('fastifyApp', framework, options)
}
