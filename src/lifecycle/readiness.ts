import { type Duration, formatDuration, parseDuration } from '../common/duration.js'
import { invalidOption, messageOf } from '../common/errors.js'
import { within } from '../common/wait.js'
import type { Events } from './events.js'
import type { Log } from './log.js'

/** The answer to a readiness probe. It is safe to show to anyone, since it holds names and never an error's text. */
export type Readiness =
  { status: 'ready' | 'starting' | 'switched-off' | 'stopping' } | { status: 'failing'; checks: string[] }

/** A check fails by throwing, by returning `false`, or by outlasting its timeout, at which `signal` aborts. */
export type ReadinessCheck = (signal: AbortSignal) => unknown

/** Kubernetes gives up on a probe after 1 s, so a check must time out before that. */
const DEFAULT_CHECK_TIMEOUT_MS = 800

/** Decides whether the service is ready, from its state and from the checks of `life.readyWhen`. */
export class ReadinessState {
  /** Whether a router may ever have been told to send requests here. */
  everReady = false
  readonly #log: Log
  readonly #events: Events
  readonly #flags = { started: false, switchedOn: true, stopping: false }
  readonly #checks = new Map<string, { check: ReadinessCheck; timeout: number; failing: boolean }>()
  #checking: Promise<unknown> | undefined

  constructor(log: Log, events: Events) {
    this.#log = log
    this.#events = events
  }

  /** The status before any check has been run. */
  get status(): Exclude<Readiness['status'], 'failing'> {
    const { started, switchedOn, stopping } = this.#flags
    if (stopping) return 'stopping'
    if (!started) return 'starting'
    return switchedOn ? 'ready' : 'switched-off'
  }

  set(flag: 'started' | 'switchedOn' | 'stopping', value: boolean): void {
    const wasReady = this.status === 'ready'
    this.#flags[flag] = value
    const ready = this.status === 'ready'
    this.everReady ||= ready
    if (ready !== wasReady) this.#events.emit('ready', ready)
  }

  addCheck(name: string, check: ReadinessCheck, timeout: Duration = DEFAULT_CHECK_TIMEOUT_MS): void {
    if (typeof check !== 'function') throw invalidOption("readyWhen takes a name and a function: readyWhen('db', fn).")
    if (this.#checks.has(name)) throw invalidOption(`There is already a readiness check "${name}". Use another name.`)
    this.#checks.set(name, { check, timeout: parseDuration(timeout, `The timeout of "${name}"`), failing: false })
  }

  /** Probes that overlap share one run of the checks, so that probing cannot overload a dependency. */
  async evaluate(): Promise<Readiness> {
    if (this.status === 'ready') {
      this.#checking ??= this.#runChecks().finally(() => {
        this.#checking = undefined
      })
      await this.#checking
    }
    // The status is read again, because the signal may have come while the checks ran.
    const { status } = this
    const checks = [...this.#checks].filter(([, { failing }]) => failing).map(([name]) => name)
    return status === 'ready' && checks.length > 0 ? { status: 'failing', checks } : { status }
  }

  #runChecks(): Promise<unknown> {
    const runs = [...this.#checks].map(async ([name, entry]) => {
      try {
        await runCheck(entry.check, entry.timeout)
        if (entry.failing) this.#log.info(`readiness check "${name}" passes again`, { check: name })
        entry.failing = false
      } catch (err) {
        if (!entry.failing) this.#log.warn(`readiness check "${name}" fails: ${messageOf(err)}`, { check: name, err })
        entry.failing = true
      }
    })
    return Promise.all(runs)
  }
}

async function runCheck(check: ReadinessCheck, timeout: number): Promise<void> {
  const controller = new AbortController()
  const result = check(controller.signal)
  if (!(await within(timeout, result))) {
    controller.abort()
    throw new Error(`no answer within ${formatDuration(timeout)}`)
  }
  if ((await result) === false) throw new Error('it returned false')
}
