// The Fastify integration. http/framework.ts drains the server and holds back `app.close()`, and fastify/internals.ts
// has every use of Fastify's private fields.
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
 * Drains a Fastify app as `httpServer` does. The app's `preClose` hooks run when the drain is over, and its `onClose`
 * hooks run in the close phase. The app may listen before or after it is added.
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
