// The preload gives a lifecycle to an app that has no lameduck code. It watches for HTTP servers that begin to listen,
// and adds each as a component. auto-start.ts then decides when the app is ready. If the app calls `createLifecycle()`
// after all, it gets this same lifecycle.

import cluster from 'node:cluster'
import { Server } from 'node:net'
import { isMainThread } from 'node:worker_threads'
import { LameduckError } from '../common/errors.js'
import { wrapMethod } from '../common/wrap-method.js'
import { isClaimed, releaseClaim } from '../http/claim.js'
import type { HttpDrain } from '../http/drain.js'
import { type AnyHttpServer, drainingComponent, isHttpServer } from '../http/http-server.js'
import { requireSupportedRuntime } from '../http/self-test.js'
import { lifecycleOf, PRELOAD } from '../lifecycle/lifecycle.js'
import { isProcessOwned, secondLifecycle } from '../lifecycle/process/owner.js'
import { ManagedService } from '../lifecycle/service.js'
import type { PreloadFacts } from '../lifecycle/service-state.js'
import type { Lifecycle, LifecycleOptions } from '../lifecycle/types.js'
import { AutoStart } from './auto-start.js'

/**
 * Gives the process a lifecycle as soon as it listens for HTTP. `NODE_OPTIONS` also reaches npm, migrations and child
 * processes, so until then it adds no signal handler, reads no setting and logs nothing.
 */
export function installPreload(): void {
  if (!isMainThread || PRELOAD in process || isProcessOwned()) return
  // The servers of Bun and Deno do not go through node:net, so the preload would never notice a server there.
  if (process.versions.bun || process.versions.deno) exitOnSetUpError(requireSupportedRuntime)
  const preload = new Preload()
  Object.defineProperty(process, PRELOAD, { value: (options: LifecycleOptions) => preload.handToApp(options) })

  // Some supported versions of Node lack the diagnostics channel for listen: https://github.com/nodejs/node/pull/53136
  wrapMethod<Server>(Server.prototype, 'listen', (listen, args, server) => {
    if (isHttpServer(server))
      server.prependOnceListener('listening', () => exitOnSetUpError(() => preload.adopt(server)))
    return listen(...args)
  })
  cluster.on('listening', (worker) => {
    // PM2's daemon is a primary too, and stops its workers by itself.
    if (!('pm2_env' in worker)) exitOnSetUpError(() => preload.onWorkerListening())
  })
}

class Preload implements PreloadFacts {
  appIsClosing = false
  #active: { service: ManagedService; autoStart: AutoStart } | undefined
  handedToApp = false

  /** Stands in for `createLifecycle()` under the preload. */
  handToApp(options: LifecycleOptions): Lifecycle {
    if (this.handedToApp) throw secondLifecycle()
    this.#active?.service.configure(options)
    const { service } = this.#activate(options)
    this.handedToApp = true
    return lifecycleOf(service)
  }

  /**
   * Drains a server that no component has claimed, until the server closes or the app adds its own component for it.
   */
  adopt(server: AnyHttpServer): void {
    if (isClaimed(server)) return
    let drain: HttpDrain
    const component = drainingComponent(
      'lameduck/register',
      server,
      {},
      {
        attached(attached) {
          drain = attached
        },
        handOver: release,
      },
    )
    const { service, autoStart } = this.#activate({})
    if (service.hasStopped) return
    function release(): void {
      server.off('close', onClose)
      drain.detach()
      service.members.remove(component)
      releaseClaim(server)
    }
    function onClose(): void {
      if (!service.stopping.signal.aborted) release()
    }
    service.add(component, 'found')
    server.once('close', onClose)
    // Clean-up may also begin with a message, as when a cluster's primary tells its workers to stop.
    wrapMethod(server, 'close', (close, args) => {
      this.appIsClosing ||= service.stopping.signal.aborted
      return close(...args)
    })
    autoStart.onListening(server.address())
  }

  onWorkerListening(): void {
    this.#activate({}).autoStart.start()
  }

  /** Creates the service on first use. */
  #activate(options: LifecycleOptions) {
    if (!this.#active) {
      const service = new ManagedService(options)
      service.preload = this
      this.#active = { service, autoStart: new AutoStart(service, process.env) }
    }
    return this.#active
  }
}

/**
 * Ends the process if lameduck refuses a setting or the runtime. A thrown error could reach a framework's handler,
 * which would log it and carry on with no drain.
 */
function exitOnSetUpError(setUp: () => void): void {
  try {
    setUp()
  } catch (error) {
    if (!(error instanceof LameduckError)) throw error
    console.error(`lameduck/register: ${error.message}`)
    process.exit(1)
  }
}
