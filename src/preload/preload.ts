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
import { type PreloadFacts, Service } from '../lifecycle/service.js'
import type { Lifecycle, LifecycleOptions } from '../lifecycle/types.js'
import { AutoStart } from './auto-start.js'

/**
 * Gives the process a lifecycle as soon as it listens for HTTP. `NODE_OPTIONS` also reaches npm, migrations and child
 * processes, so until then it adds no signal handler, reads no setting and logs nothing.
 */
export function installPreload(): void {
  if (!isMainThread || PRELOAD in process || isProcessOwned()) return
  // Their servers do not go through node:net, so the preload would never notice one.
  if (process.versions.bun || process.versions.deno) exitIfRefused(requireSupportedRuntime)
  const preload = new Preload()
  Object.defineProperty(process, PRELOAD, { value: (options: LifecycleOptions) => preload.handToApp(options) })

  // Node's diagnostics channel for this is missing from some of the supported versions.
  const { listen } = Server.prototype
  Server.prototype.listen = function (this: Server, ...args: unknown[]) {
    if (isHttpServer(this)) this.prependOnceListener('listening', () => exitIfRefused(() => preload.adopt(this)))
    return Reflect.apply(listen, this, args)
  }
  cluster.on('listening', (worker) => {
    // PM2's daemon is a primary too, and stops its workers by itself.
    if (!('pm2_env' in worker)) exitIfRefused(() => preload.workerListens())
  })
}

class Preload implements PreloadFacts {
  appIsClosing = false
  #active: { service: Service; autoStart: AutoStart } | undefined
  handedToApp = false

  /** What `createLifecycle()` does under the preload. */
  handToApp(options: LifecycleOptions): Lifecycle {
    if (this.handedToApp) throw secondLifecycle()
    this.#active?.service.configure(options)
    const { service } = this.#activate(options)
    this.handedToApp = true
    return lifecycleOf(service)
  }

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
      service.remove(component)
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
    autoStart.listensOn(server.address())
  }

  workerListens(): void {
    this.#activate({}).autoStart.start()
  }

  #activate(options: LifecycleOptions) {
    if (!this.#active) {
      const service = new Service(options)
      service.preload = this
      this.#active = { service, autoStart: new AutoStart(service, process.env) }
    }
    return this.#active
  }
}

/** A throw here could end in a framework's handler that logs it and carries on, with no drain. */
function exitIfRefused(setUp: () => void): void {
  try {
    setUp()
  } catch (error) {
    if (!(error instanceof LameduckError)) throw error
    console.error(`lameduck/register: ${error.message}`)
    process.exit(1)
  }
}
