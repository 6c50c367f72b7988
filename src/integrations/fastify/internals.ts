// Every use of Fastify's private fields is here. Fastify has no public way to reach its extra servers, or to run the
// `preClose` hooks without also refusing requests.
import type { Server } from 'node:net'
import { invalidOption } from '../../common/errors.js'
import { unsupportedLibrary } from '../../common/libraries.js'
import { wrapMethod } from '../../common/wrap-method.js'
import type { ComponentContext } from '../../lifecycle/component.js'

type PreCloseHook = (this: object, done?: (error?: unknown) => void) => unknown

/** Fastify has had preClose hooks since 4.16. */
const WITHOUT_PRE_CLOSE = /^4\.(\d|1[0-5])\./

function privateField(instance: object, description: string): unknown {
  const key = Object.getOwnPropertySymbols(instance).find((symbol) => symbol.description === description)
  return key && Reflect.get(instance, key)
}

function requireList<Item>(value: unknown, what: string): Item[] {
  if (Array.isArray(value)) return value
  throw unsupportedLibrary('lameduck', 'fastify', '4 or 5', `its list of ${what} cannot be found`)
}

const pluginsOf = (instance: object) => requireList<object>(privateField(instance, 'fastify.children'), 'plugins')

function preCloseHooksOf(instance: object): PreCloseHook[] {
  if (WITHOUT_PRE_CLOSE.test(Reflect.get(instance, 'version'))) return []
  return requireList(Object(privateField(instance, 'fastify.hooks')).preClose, 'preClose hooks')
}

/**
 * Returns a function that visits the app's extra servers, present and future. On `localhost`, Fastify opens one more
 * server for each further address, after the first server is listening.
 *
 * The fields that `runPreCloseHooks` needs are read here too, so that a missing field fails start-up and not the stop.
 */
export function extraServersOf(app: object): (watch: (server: Server) => void) => void {
  // A plugin's instance inherits from its parent instance, so only the root has no Fastify fields on its prototype.
  if (privateField(Object.getPrototypeOf(app), 'fastify.children')) {
    throw invalidOption("Pass what Fastify() returned, not a plugin's instance.")
  }
  const servers = requireList<Server>(privateField(app, 'fastify.serverBindings'), 'servers')
  preCloseHooksOf(app)
  pluginsOf(app)
  return (watch) => {
    for (const server of servers) watch(server)
    wrapMethod(servers, 'push', (push, added) => {
      for (const server of added) watch(server as Server)
      return push(...added)
    })
  }
}

/** Runs the `preClose` hooks in Fastify's order, and removes them so that `app.close()` does not run them again. */
export async function runPreCloseHooks(app: object, context: ComponentContext): Promise<void> {
  for (const [instance, hook] of [...takePreCloseHooks(app)]) {
    try {
      // Fastify passes a `done` callback only to a hook that declares one parameter.
      if (hook.length !== 1) await hook.call(instance)
      else
        await new Promise<void>((resolve, reject) =>
          hook.call(instance, (error) => (error ? reject(error) : resolve())),
        )
    } catch (error) {
      context.fail(error)
    }
  }
}

function* takePreCloseHooks(instance: object): Iterable<[object, PreCloseHook]> {
  for (const hook of preCloseHooksOf(instance).splice(0)) yield [instance, hook]
  for (const plugin of pluginsOf(instance)) yield* takePreCloseHooks(plugin)
}
