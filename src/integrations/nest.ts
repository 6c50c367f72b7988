import { type Framework, frameworkComponent } from '../http/framework.js'
import type { AnyHttpServer, HttpServerOptions } from '../http/http-server.js'
import { wrapMethod } from '../http/wrap-method.js'
import type { Component, ComponentContext } from '../lifecycle/component.js'
import { invalidOption } from '../lifecycle/errors.js'
import type { Lifecycle } from '../lifecycle/types.js'
import { extraServersOf, runPreCloseHooks } from './fastify/internals.js'

/** What `NestFactory.create()` resolves to. */
export interface NestApp {
  getHttpServer(): AnyHttpServer
  getHttpAdapter(): { getType(): string; getInstance(): object }
  close(signal?: string): Promise<void>
}

/** Nest's rounds of onModuleDestroy, beforeApplicationShutdown and onApplicationShutdown. */
const HOOK_ROUNDS = ['callDestroyHook', 'callBeforeShutdownHook', 'callShutdownHook']

/**
 * Drains a Nest app, on Express or Fastify, as `httpServer` does, and runs its shutdown hooks in the close phase.
 * It turns `enableShutdownHooks()` off. Listen before or after adding it.
 *
 * @example
 * life.add(nestApp(await NestFactory.create(AppModule)))
 */
export function nestApp(app: NestApp, options: HttpServerOptions = {}): Component {
  if (typeof app?.getHttpServer !== 'function') {
    throw invalidOption(
      "nestApp takes the app from await NestFactory.create(). For one with no HTTP server, use life.onClose('nest', () => app.close()).",
    )
  }
  const adapter = app.getHttpAdapter()
  const fastify = adapter.getType() === 'fastify' ? adapter.getInstance() : undefined
  const forEachExtraServer = fastify && extraServersOf(fastify)

  const framework: Framework = {
    app,
    server: app.getHttpServer(),
    attach(drain, context) {
      forEachExtraServer?.((server) => drain.watch(server))
      disableShutdownHooks(app)
      outliveFailedHooks(app, context)
    },
    sayGoodbye: (context) => fastify && runPreCloseHooks(fastify, context),
    close: ({ reason }) => app.close(reason()?.startsWith('SIG') ? reason() : undefined),
  }
  return frameworkComponent('nestApp', framework, options)
}

/** Nest's own signal handler would close the providers at once, and then kill the process. */
function disableShutdownHooks(app: NestApp): void {
  Reflect.get(app, 'unsubscribeFromProcessSignals')()
  wrapMethod(app, 'listenToShutdownSignals', () => {})
}

/** Before Nest 12, a throw in onModuleDestroy skips onApplicationShutdown, where database modules disconnect. */
function outliveFailedHooks(app: NestApp, context: ComponentContext): void {
  for (const round of HOOK_ROUNDS) {
    wrapMethod(app, round, async (run, args) => {
      try {
        await run(...args)
      } catch (error) {
        if (!context.stopping.aborted) throw error
        context.fail(error)
      }
    })
  }
}

/**
 * The lifecycle as a constructor parameter. `lifecycleModule` provides it.
 *
 * @example
 * constructor(private readonly life: LifecycleService) {}
 */
export const LifecycleService = class LifecycleService {} as unknown as abstract new () => Lifecycle
export type LifecycleService = Lifecycle

class LifecycleModule {}

/** A global module that lets any provider inject `LifecycleService`. Import it once, in the root module. */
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
