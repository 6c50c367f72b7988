import type { AddressInfo } from 'node:net'
import { formatDuration } from '../common/duration.js'
import { isPort, portIn } from '../http/probes.js'
import type { Environment } from '../lifecycle/platforms.js'
import type { Service } from '../lifecycle/service.js'

/** `PORT` may be a leftover that the app ignores, so the wait for it must end. */
const MAX_WAIT_FOR_PORT_MS = 20_000

/** Calls `life.start()` for an app that knows nothing of it, once its main server listens. A metrics server may come first. */
export class AutoStart {
  readonly #service: Service
  /** Undefined if nothing says which port is the main one. */
  readonly #mainPort: number | undefined
  readonly #isCertain: boolean
  #waiting = false

  constructor(service: Service, env: Environment) {
    this.#service = service
    const stated = portIn(env, 'LAMEDUCK_APP_PORT')
    this.#isCertain = stated !== undefined
    this.#mainPort = stated ?? (isPort(Number(env.PORT)) ? Number(env.PORT) : undefined)
  }

  listensOn(address: AddressInfo | string | null): void {
    const isMain = this.#mainPort === undefined || this.#mainPort === (address as AddressInfo | null)?.port
    if (isMain || this.#service.stopping.signal.aborted) this.start()
    else this.#waitForMainPort()
  }

  /** An app that adds a server itself also says when its start-up is over. It gets a turn in which to add it. */
  start(): void {
    const service = this.#service
    setImmediate(() => {
      if (!service.hasAdded(({ serves }) => serves)) service.start().catch((error) => service.crash(error, 1))
    })
  }

  #waitForMainPort(): void {
    const { log, readiness, stopping } = this.#service
    if (this.#waiting || readiness.status !== 'starting') return
    this.#waiting = true
    const variable = this.#isCertain ? 'LAMEDUCK_APP_PORT' : 'PORT'
    log.info(`not ready until the app listens on port ${this.#mainPort} (${variable})`)
    // The stop waits for start-up to end.
    stopping.signal.addEventListener('abort', () => this.start())
    if (this.#isCertain) return
    setTimeout(() => {
      if (readiness.status !== 'starting') return
      const waited = formatDuration(MAX_WAIT_FOR_PORT_MS)
      log.warn(
        `nothing listens on PORT after ${waited}, so it is ignored. Set LAMEDUCK_APP_PORT to the app's main port.`,
      )
      this.start()
    }, MAX_WAIT_FOR_PORT_MS).unref()
  }
}
