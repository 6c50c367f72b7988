// This folder drains HTTP servers, and this file is its entry. `HttpDrain` (drain.ts) implements the phases of the
// stop. watch-server.ts routes a server's events to http1.ts or http2.ts, which track connections and exchanges (an
// exchange is one request with its response). Both ask gate.ts about each request, and listener.ts closes the port.
//
// Until the signal, an ordinary HTTP/1.1 request leaves no record. The stop reads the requests in flight from Node's
// own state instead (node-internals.ts).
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
  /** The component's name in logs and in the report. Default: `http`. */
  name?: string
  /** Where the liveness and readiness probes are served, and who answers them. `false` turns the probes off. */
  probes?: ProbeOptions | false
  /** More paths that only monitors ask for, and that must not prolong the drain. Default: `LAMEDUCK_HEALTH_PATHS`. */
  healthPaths?: readonly string[]
}

/**
 * Drains `node:http`, `https` and `http2` servers, and answers `/health/live` and `/health/ready` on them.
 * A server may listen before or after it is added, and the component closes it. To close WebSockets with a proper
 * handshake, also add `webSockets` from `lameduck/ws`.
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
  /** Called with the drain inside `life.add()`. */
  attached?(drain: HttpDrain, context: ComponentContext): void
  /** If this hook is given, the app may add the same server later. The hook is called when the app does. */
  handOver?(): void
}

/**
 * Builds the component behind `httpServer`, the framework integrations and the preload. `owner` names the caller in
 * errors.
 */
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
