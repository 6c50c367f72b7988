import type { EventEmitter } from 'node:events'
import type { Server } from 'node:net'
import { wrapMethod } from '../../common/wrap-method.js'
import type { Component, ComponentContext } from '../../lifecycle/component.js'
import { RunningCalls } from './calls.js'
import { gatewayServer } from './gateway-server.js'
import { classNameOf, hasMethod, metadataOf, patch, unsupported } from './internals.js'
import type { AddPart } from './parts.js'
import type { Providers } from './providers.js'
import { Replies } from './replies.js'

interface SocketModule {
  socketsContainer: { getAll(): Map<unknown, { server: EventEmitter }> }
  applicationConfig?: { getIoAdapter(): object }
  webSocketsController?: { contextCreator?: { interceptorsConsumer?: object } }
}

/** A client of `ws` is its own connection. A Socket.IO client has one socket for each namespace, which share `conn`. */
interface GatewayClient {
  conn?: GatewayClient
  readyState?: unknown
}

interface GatewayHandler {
  message: unknown
  callback(...args: unknown[]): unknown
}

type InterceptArguments = [
  interceptors: unknown[],
  handlerArgs: [GatewayClient],
  gateway: object,
  method: object,
  handler: () => unknown,
]

const CLIENT_HOOKS = ['handleConnection', 'handleDisconnect']
/** The `readyState` of an open connection, in `ws` and in Engine.IO. */
const OPEN_STATES: unknown[] = [1, 'open']

/** Follows the handlers of the app's gateways, and adds a part for each server that Nest creates for them. */
export function findGateways(app: object, httpServer: Server | undefined, providers: Providers, add: AddPart): void {
  const gateways = providers.all().filter(isGateway)
  if (gateways.length === 0) return
  const calls = new RunningCalls()
  const seen = new WeakSet<object>()
  let replies: Replies

  function findServers(context: ComponentContext): void {
    const module = socketModuleOf(app)
    const servers = [...(module?.socketsContainer.getAll().values() ?? [])].map(({ server }) => server)
    if (servers.length === 0) return
    const adapter = module?.applicationConfig?.getIoAdapter()
    if (!adapter) throw unsupported('@nestjs/websockets', 'its SocketModule does not show its adapter')
    if (!seen.has(adapter)) followMessages(adapter, replies)
    seen.add(adapter)
    const interceptors = module?.webSocketsController?.contextCreator?.interceptorsConsumer
    if (!interceptors) throw unsupported('@nestjs/websockets', 'its SocketModule does not show its interceptors')
    if (!seen.has(interceptors)) followBehindInterceptors(interceptors, replies)
    seen.add(interceptors)
    for (const server of servers) {
      const part = seen.has(server) ? undefined : gatewayServer(server, httpServer, replies, context)
      seen.add(server)
      if (part) add(part)
    }
  }

  const handlers: Component = {
    name: 'gateway',
    attach(context) {
      replies = new Replies(calls, context)
      for (const gateway of gateways) followClientHooks(gateway, calls)
      // Nest creates the servers just before it calls the first onModuleInit.
      patch('@nestjs/core', app, 'callInitHook', async (call, args) => {
        findServers(context)
        return call(...args)
      })
      findServers(context)
    },
    finish: () => replies.finish(),
    inFlight: () => replies.inFlight(),
    cut: () => replies.cut(),
  }
  add(handlers)
}

function isGateway(instance: object): boolean {
  const type: unknown = Object.getPrototypeOf(instance)?.constructor
  return typeof type === 'function' && Boolean(metadataOf('websockets:is_gateway', type))
}

/**
 * Returns null while Nest serves no gateway. Nest 12 creates the module only when the app is initialised. Nest 11 never
 * creates it if @nestjs/microservices is loaded before @nestjs/core, because the packages import each other.
 */
function socketModuleOf(app: object): SocketModule | null {
  const module = Reflect.get(app, 'socketModule')
  if ('socketModule' in app && !module) return null
  if (hasMethod(module?.socketsContainer, 'getAll')) return module
  throw unsupported('@nestjs/websockets', 'the servers of its gateways cannot be found')
}

/** Follows each client's message handlers. Nest calls `bindMessageHandlers` once for each client that connects. */
function followMessages(adapter: object, replies: Replies): void {
  patch('@nestjs/websockets', adapter, 'bindMessageHandlers', (bind, [client, handlers, ...rest]) => {
    const connection = (client as GatewayClient).conn ?? (client as GatewayClient)
    const followed = (handlers as GatewayHandler[]).map((handler) => {
      const message = {
        label: `message ${String(handler.message)}`,
        connection,
        isOpen: () => connection.readyState === undefined || OPEN_STATES.includes(connection.readyState),
        isAnswered: (result: unknown) => result !== undefined && result !== null,
      }
      return { ...handler, callback: (...args: unknown[]) => replies.follow(message, () => handler.callback(...args)) }
    })
    return bind(client, followed, ...rest)
  })
}

/**
 * Follows the handler itself where it has interceptors. When a client leaves, Nest unsubscribes from the interceptors,
 * which ends the outer call while the handler runs on.
 */
function followBehindInterceptors(consumer: object, replies: Replies): void {
  patch('@nestjs/websockets', consumer, 'intercept', (intercept, args) => {
    const [interceptors, [client], gateway, method, handler] = args as InterceptArguments
    if (!interceptors?.length) return intercept(...args)
    const label = `${classNameOf(gateway)}.${Reflect.get(method, 'name')}`
    const followed = () => replies.followCall(label, client.conn ?? client, handler)
    return intercept(...args.slice(0, 4), followed, ...args.slice(5))
  })
}

/**
 * Follows `handleConnection` and `handleDisconnect`. Each goodbye calls `handleDisconnect`, which often writes to a
 * database that a shutdown hook is about to close.
 */
function followClientHooks(gateway: object, calls: RunningCalls): void {
  for (const hook of CLIENT_HOOKS) {
    const original: unknown = Reflect.get(gateway, hook)
    if (typeof original !== 'function') continue
    const label = `${classNameOf(gateway)}.${hook}`
    wrapMethod(gateway, hook, (run, args) => calls.follow(label, () => run(...args)))
    // Nest reads the metadata of decorators through the prototype chain.
    Object.setPrototypeOf(Reflect.get(gateway, hook), original)
  }
}
