import type { AddressInfo } from 'node:net'
import { formatDuration } from '../common/duration.js'
import { isPort, portIn } from '../http/probes.js'
import type { Environment } from '../lifecycle/platforms.js'
import type { ManagedService } from '../lifecycle/service.js'

/** `PORT` may be a leftover that the app ignores, so the wait for it must end. */
const MAX_WAIT_FOR_PORT_MS = 20_000

/** Calls `life.start()` on the app's behalf, once the main server listens. A metrics server may listen before that. */
export class AutoStart {
  readonly #service: ManagedService
  /** The port of the app's main server, or undefined if no variable names it. */
  readonly #mainPort: number | undefined
  /** Whether `LAMEDUCK_APP_PORT` names the port. Only the wait for `PORT` has a time limit. */
  readonly #isPortExplicit: boolean
  #waiting = false

  constructor(service: ManagedService, env: Environment) {
    this.#service = service
    const stated = portIn(env, 'LAMEDUCK_APP_PORT')
    this.#isPortExplicit = stated !== undefined
    this.#mainPort = stated ?? (isPort(Number(env.PORT)) ? Number(env.PORT) : undefined)
  }

  onListening(address: AddressInfo | string | null): void {
    const isMain = this.#mainPort === undefined || this.#mainPort === (address as AddressInfo | null)?.port
    if (isMain || this.#service.stopping.signal.aborted) this.start()
    else this.#waitForMainPort()
  }

  /**
   * Starts the service, unless the app adds a server itself within this turn. Such an app also calls `life.start()`.
   */
  start(): void {
    const service = this.#service
    setImmediate(() => {
      if (!service.members.hasAdded(({ serves }) => serves)) service.start().catch((error) => service.crash(error, 1))
    })
  }

  #waitForMainPort(): void {
    const { log, readiness, stopping } = this.#service
    if (this.#waiting || readiness.status !== 'starting') return
    this.#waiting = true
    const variable = this.#isPortExplicit ? 'LAMEDUCK_APP_PORT' : 'PORT'
    log.info(`not ready until the app listens on port ${this.#mainPort} (${variable})`)
    // The stop waits for start-up to end, so a signal must end the wait for the port.
    stopping.signal.addEventListener('abort', () => this.start())
    if (this.#isPortExplicit) return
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
