// The gRPC integration. grpc/drain.ts drains the connections with the HTTP/2 code of http/, grpc/handlers.ts follows
// the app's handlers, grpc/health.ts is the health service, and grpc/internals.ts reads grpc-js's private fields.
import type { Server } from '@grpc/grpc-js'
import { invalidOption, refuseUnknownOptions } from '../common/errors.js'
import type { Component } from '../lifecycle/component.js'
import { GrpcDrain } from './grpc/drain.js'
import { HealthService } from './grpc/health.js'
import { internalsOf } from './grpc/internals.js'

export interface GrpcServerOptions {
  /** The component's name in logs and in the report. Default: `grpc`. */
  name?: string
  /** Set to false to keep a `grpc.health.v1.Health` service of your own. Default: true. */
  health?: boolean
}

const watched = new WeakSet<Server>()

/**
 * Drains a @grpc/grpc-js server, and serves `grpc.health.v1.Health` on it. You may add services and bind before or
 * after adding the component. Do not call `tryShutdown` or `forceShutdown`: the component does.
 *
 * @example
 * life.add(grpcServer(server))
 */
export function grpcServer(server: Server, options: GrpcServerOptions = {}): Component {
  refuseUnknownOptions('grpcServer', options, ['name', 'health'])
  const internals = internalsOf(server)
  let drain: GrpcDrain
  let health: HealthService | undefined
  return {
    name: options.name ?? 'grpc',
    serves: true,
    attach(context) {
      if (watched.has(server)) throw invalidOption('This server has been added before. Add it once.')
      if (options.health !== false) health = new HealthService(server, internals.handlers, context)
      watched.add(server)
      drain = new GrpcDrain(server, internals, context)
    },
    announce() {
      health?.updateWatches()
      drain.announce()
    },
    finish() {
      health?.endWatches()
      drain.finish()
    },
    refuse: () => drain.refuse(),
    inFlight: () => drain.inFlight(),
    abort: () => drain.abort(),
    lost: () => drain.lost(),
    cut: () => drain.cut(),
    flush: (context) => drain.afterFinish(context),
    exit() {
      health?.endWatches()
      return drain.release()
    },
    stats: () => drain.stats(),
  }
}
