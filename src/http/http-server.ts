import type { Server as HttpServer } from 'node:http'
import type { Http2SecureServer, Http2Server } from 'node:http2'
import { Server } from 'node:net'
import { invalidOption, refuseUnknownOptions } from '../common/errors.js'
import type { Component, ComponentContext } from '../lifecycle/component.js'
import { HttpDrain } from './drain.js'
import { type ProbeOptions, resolveHealthPaths, resolveProbes } from './probes.js'
import { requireSupportedRuntime } from './self-test.js'

export type AnyHttpServer = HttpServer | Http2Server | Http2SecureServer

export interface HttpServerOptions {
  /** Its name in logs and in the report. Default: `http`. */
  name?: string
  /** False turns the probes off. */
  probes?: ProbeOptions | false
  /** More paths that only monitors ask for, and that must not prolong the drain. Default: `LAMEDUCK_HEALTH_PATHS`. */
  healthPaths?: readonly string[]
}

/**
 * Drains `node:http`, `https` and `http2` servers, and answers `/health/live` and `/health/ready` on them.
 * Listen before or after adding it, and leave closing to it. Upgraded sockets need a goodbye of their own.
 *
 * @example
 * life.add(httpServer(app.listen(3000)))
 */
export function httpServer(server: AnyHttpServer | AnyHttpServer[], options: HttpServerOptions = {}): Component {
  return drainingComponent('httpServer', server, options)
}

export function isHttpServer(server: unknown): server is AnyHttpServer {
  return server instanceof Server && 'setTimeout' in server
}

interface DrainHooks {
  /** Gets the drain inside `life.add()`. */
  attached?(drain: HttpDrain, context: ComponentContext): void
  /** Lets the app add the server itself later, and is called if it does. */
  handOver?(): void
}

/** `httpServer` for the integrations and the preload. `owner` is the name in errors. */
export function drainingComponent(
  owner: string,
  server: AnyHttpServer | AnyHttpServer[],
  options: HttpServerOptions,
  { attached, handOver }: DrainHooks = {},
): Component {
  refuseUnknownOptions(owner, options, ['name', 'probes', 'healthPaths'])
  requireSupportedRuntime()
  const servers = [server].flat()
  if (servers.length === 0 || !servers.every(isHttpServer)) {
    throw invalidOption(`${owner} takes a node:http, https or http2 server, such as what app.listen() returns.`)
  }
  const probes = options.probes === false ? undefined : resolveProbes(options.probes ?? {}, process.env)
  const healthPaths = resolveHealthPaths(options.healthPaths, process.env)
  let drain: HttpDrain
  return {
    name: options.name ?? 'http',
    serves: true,
    attach(context) {
      drain = new HttpDrain(servers, { probes, healthPaths, handOver }, context)
      attached?.(drain, context)
    },
    start: () => drain.probeListener?.listening,
    announce: () => drain.announce(),
    finish: () => drain.finish(),
    refuse: () => drain.refuse(),
    inFlight: () => drain.inFlight(),
    abort: () => drain.abort(),
    lost: () => drain.lost(),
    cut: () => drain.cut(),
    flush: () => drain.closeServers(),
    close: () => drain.close(),
    exit: () => drain.release(),
    stats: () => drain.stats(),
  }
}
