// The Nest integration. One component stands for the app (nest/app.ts), and holds a part for each kind of work that the
// app runs: scheduled runs, BullMQ processors, gateways, microservices and shutdown hooks. A part is itself a
// component, and nest/parts.ts passes the stop's hooks on to it. No Nest package is imported: the parts find Nest's
// objects through the app, and nest/internals.ts checks each private method before it is wrapped.
import { invalidOption } from '../common/errors.js'
import type { HttpServerOptions } from '../http/http-server.js'
import type { Component } from '../lifecycle/component.js'
import type { Lifecycle } from '../lifecycle/types.js'
import { appWithoutHttp, httpApp, isHttpApp, type NestApp } from './nest/app.js'
import { findGateways } from './nest/gateways.js'
import { ShutdownHooks } from './nest/hooks.js'
import { hasMethod, isInstanceOf, patch, unsupported } from './nest/internals.js'
import { otherTransport } from './nest/other-transport.js'
import { withParts } from './nest/parts.js'
import { findProcessors } from './nest/processors.js'
import { Providers } from './nest/providers.js'
import { rabbitTransport } from './nest/rabbitmq.js'
import { findSchedules } from './nest/schedule.js'
import { tcpTransport } from './nest/tcp.js'
import type { Transport } from './nest/transport.js'

export type { NestApp }

const added = new WeakSet<object>()

/**
 * Takes a Nest app, microservice or application context through the stop. The app's requests, messages, jobs and
 * scheduled runs finish first, and then its shutdown hooks run. Adding the app turns `enableShutdownHooks()` off. The
 * app may listen before or after it is added.
 *
 * @example
 * life.add(nestApp(await NestFactory.create(AppModule)))
 */
export function nestApp(app: NestApp, options: HttpServerOptions = {}): Component {
  if (!hasMethod(app, 'init') || !hasMethod(app, 'close')) {
    throw invalidOption(
      'nestApp takes the app from await NestFactory.create(), createMicroservice() or createApplicationContext().',
    )
  }
  const providers = new Providers(app)
  return withParts(isHttpApp(app) ? httpApp(app, options) : appWithoutHttp(app, options), (add, context) => {
    const hooks = new ShutdownHooks(providers, context)
    const takeOver = (each: object) => {
      if (added.has(each)) {
        throw invalidOption(
          'This Nest app has been added before. Add it once, and not the microservices connected to it.',
        )
      }
      added.add(each)
      hooks.takeOver(each)
      return each
    }
    takeOver(app)
    hooks.watchDisposal(app)
    add(hooks)
    findSchedules(providers, add)
    findProcessors(providers, add)

    if (isHttpApp(app)) {
      findGateways(app, app.getHttpServer(), providers, add)
      for (const microservice of app.getMicroservices()) add(microservicePart(takeOver(microservice)))
      patch('@nestjs/core', app, 'connectMicroservice', (connect, args) => {
        const microservice = takeOver(connect(...args) as object)
        add(microservicePart(microservice))
        return microservice
      })
    } else if (hasMethod(app, 'listen')) {
      findGateways(app, undefined, providers, add)
      add(microservicePart(app))
    }
  })
}

/** Returns the part that stops a microservice, whether the microservice is connected to an app or stands alone. */
function microservicePart(microservice: object): Component {
  // Nest 11 renamed the field `server` to `serverInstance`.
  const transport: Transport = Reflect.get(microservice, 'serverInstance') ?? Reflect.get(microservice, 'server')
  if (!hasMethod(transport, 'close')) {
    throw unsupported('@nestjs/microservices', 'the transport of a microservice cannot be found')
  }
  if (isInstanceOf(transport, 'ServerTCP')) return tcpTransport(transport)
  if (isInstanceOf(transport, 'ServerRMQ')) return rabbitTransport(transport)
  return otherTransport(transport, { serves: isInstanceOf(transport, 'ServerGrpc') })
}

/**
 * Injects the lifecycle as a constructor parameter. Import `lifecycleModule` to provide it.
 *
 * @example
 * constructor(private readonly life: LifecycleService) {}
 */
export const LifecycleService = class LifecycleService {} as unknown as abstract new () => Lifecycle
export type LifecycleService = Lifecycle

class LifecycleModule {}

/** Returns a global module that lets any provider inject `LifecycleService`. Import it once, in the root module. */
export function lifecycleModule(life: Lifecycle) {
  if (typeof life?.track !== 'function') {
    throw invalidOption('lifecycleModule takes the lifecycle that createLifecycle() returns.')
  }
  return {
    module: LifecycleModule,
    global: true,
    providers: [{ provide: LifecycleService, useFactory: () => life }],
    exports: [LifecycleService],
  }
}
