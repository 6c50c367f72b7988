// Fastify has no public way to reach its extra servers, or to run preClose without also refusing requests.
import type { Server } from 'node:net'
import { wrapMethod } from '../../http/wrap-method.js'
import type { ComponentContext } from '../../lifecycle/component.js'
import { LameduckError } from '../../lifecycle/errors.js'

type PreCloseHook = (this: object, done?: (error?: unknown) => void) => unknown

function internal<Value>(instance: object, description: string): Value {
  const key = Object.getOwnPropertySymbols(instance).find((symbol) => symbol.description === description)
  if (key) return Reflect.get(instance, key) as Value
  throw new LameduckError(
    'LAMEDUCK_UNSUPPORTED_FASTIFY',
    `This Fastify instance has no ${description}. Pass what Fastify() returned, not a plugin's instance, ` +
      'and use Fastify 4.29 or later.',
  )
}

/** On `localhost`, Fastify opens one more server for each further address, after the first is listening. */
export function extraServersOf(app: object): (watch: (server: Server) => void) => void {
  const servers = internal<Server[]>(app, 'fastify.serverBindings')
  return (watch) => {
    for (const server of servers) watch(server)
    wrapMethod(servers, 'push', (push, added) => {
      for (const server of added) watch(server as Server)
      return push(...added)
    })
  }
}

/** Runs them in Fastify's order, and removes them so that its close does not run them again. */
export async function runPreCloseHooks(app: object, context: ComponentContext): Promise<void> {
  for (const [instance, hook] of [...takePreCloseHooks(app)]) {
    try {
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
  const { preClose } = internal<{ preClose: PreCloseHook[] }>(instance, 'fastify.hooks')
  for (const hook of preClose.splice(0)) yield [instance, hook]
  for (const child of internal<object[]>(instance, 'fastify.children')) yield* takePreCloseHooks(child)
}
