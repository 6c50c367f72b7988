import { invalidOption, refuseUnknownOptions } from '../../common/errors.js'
import { deferClose } from '../../http/deferred-close.js'
import { type Framework, frameworkComponent } from '../../http/framework.js'
import type { AnyHttpServer, HttpServerOptions } from '../../http/http-server.js'
import type { Component } from '../../lifecycle/component.js'
import { extraServersOf, runPreCloseHooks } from '../fastify/internals.js'
import { signalOf } from './hooks.js'
import { hasMethod } from './internals.js'

/** What `NestFactory.create()`, `createMicroservice()` or `createApplicationContext()` resolves to. */
export interface NestApp {
  init(): Promise<unknown>
  close(signal?: string): Promise<void>
}

export interface HttpApp extends NestApp {
  getHttpServer(): AnyHttpServer
  getHttpAdapter(): { getType(): string; getInstance(): object }
  getMicroservices(): object[]
}

export function isHttpApp(app: NestApp): app is HttpApp {
  return hasMethod(app, 'getHttpServer')
}

/** Drains the app's HTTP server, and closes the app in the close phase. */
export function httpApp(app: HttpApp, options: HttpServerOptions): Component {
  const adapter = app.getHttpAdapter()
  const fastify = adapter.getType() === 'fastify' ? adapter.getInstance() : undefined
  const forEachExtraServer = fastify && extraServersOf(fastify)
  const framework: Framework = {
    app,
    server: app.getHttpServer(),
    attach: (drain) => forEachExtraServer?.((server) => drain.watch(server)),
    endLongConnections: (context) => fastify && runPreCloseHooks(fastify, context),
    close: (context) => app.close(signalOf(context)),
  }
  return frameworkComponent('nestApp', framework, options)
}

/** Closes a standalone microservice or an application context in the close phase. */
export function appWithoutHttp(app: NestApp, options: HttpServerOptions): Component {
  refuseUnknownOptions('nestApp', options, ['name', 'probes', 'healthPaths'])
  if (options.probes || options.healthPaths) {
    throw invalidOption(
      'This Nest app has no HTTP server. For probes and health paths, add httpServer(createServer().listen(port)).',
    )
  }
  let closeOnce: () => Promise<unknown>
  return {
    name: options.name ?? 'nest',
    attach(context) {
      closeOnce = deferClose(app, context, () => app.close(signalOf(context)))
    },
    close: () => closeOnce(),
  }
}
