import { setMaxListeners } from 'node:events'
import { setImmediate as nextTurn } from 'node:timers/promises'
import { formatDuration } from '../common/duration.js'
import { causedBy, LameduckError } from '../common/errors.js'
import { deferred } from '../common/wait.js'
import { type Budget, crashDeadlines, describeMissingGracePeriod, resolveBudget } from './budget.js'
import type { Component, ComponentContext } from './component.js'
import { Events } from './events.js'
import { createLog, type Log } from './log.js'
import { Member, uniqueName } from './members.js'
import { clusterWorkers, hasWorkers } from './process/cluster-primary.js'
import { hasOtherWork, type ProcessListener, ProcessOwner } from './process/owner.js'
import type { SignalHandlers } from './process/signal-handlers.js'
import { exitCodeOf, resolveSignals, type Signal } from './process/signals.js'
import { environment, inDevelopersTerminal } from './process/terminal.js'
import { ReadinessState } from './readiness.js'
import type { Failure, Report } from './report.js'
import { Ledger } from './report-builder.js'
import { StartUp } from './start-up.js'
import { Stop } from './stop.js'
import { type Clock, systemClock } from './stop-plan.js'
import { attachTimeLeft } from './time-left.js'
import { TrackedWork } from './tracked.js'
import { Traffic } from './traffic.js'
import type { LifecycleOptions } from './types.js'

const SLOW_START_UP_MS = 10_000
const LAST_OUTPUT_MS = 1000
const HANDLERS = 'signal handlers'

export interface PreloadFacts {
  /** The app has called `createLifecycle()`. */
  readonly handedToApp: boolean
  /** The app has called `close()` on a server during the stop. */
  readonly appIsClosing: boolean
}

interface Stopping {
  readonly name: 'stopping'
  readonly stop: Stop
  readonly reason: string
  /** The first stop signal. It may have come after the stop began for another reason. */
  signal: Signal | undefined
  handlers?: SignalHandlers | undefined
  /** The exit code with which an uncaught error would have ended the process. */
  crashCode?: number
}

type State =
  | { readonly name: 'starting' | 'running' }
  | Stopping
  | { readonly name: 'stopped'; readonly stop: Stop; readonly reason: string; readonly endedByItself: boolean }

/** The state behind a `Lifecycle`: its members, and its way from start-up through the stop to the exit. */
export class Service {
  budget: Budget
  readonly log: Log
  readonly events: Events
  readonly readiness: ReadinessState
  readonly trackedWork = new TrackedWork()
  readonly stopping = new AbortController()
  readonly aborting = new AbortController()
  /** The components, as opposed to steps, each with whether the app added it or lameduck found it. */
  readonly components = new Map<Component, 'added' | 'found'>()
  /** Set under the preload, whose app expects to end its process by its own means. */
  preload: PreloadFacts | undefined
  readonly #clock: Clock
  readonly #ledger: Ledger
  readonly #traffic = new Traffic()
  readonly #members: Member[] = []
  readonly #tracked: Member
  readonly #startUp = new StartUp()
  readonly #outcome = deferred<Report>()
  readonly #process: ProcessOwner | undefined
  #state: State = { name: 'starting' }

  constructor(options: LifecycleOptions, clock = systemClock) {
    this.#clock = clock
    this.budget = resolveBudget(options, environment())
    this.log = createLog(options.logger)
    const signals = options.signals === false ? undefined : resolveSignals(options.signals, process.env)
    this.events = new Events(this.log)
    this.#ledger = new Ledger(this.log, this.events)
    this.readiness = new ReadinessState(this.log, this.events)
    for (const { signal } of [this.stopping, this.aborting]) {
      setMaxListeners(0, signal)
      attachTimeLeft(signal, this.timeLeft)
    }
    this.#tracked = this.join(this.trackedWork)
    if (signals) {
      this.#process = new ProcessOwner(this.#processListener(), this.log)
      this.#process.listenTo(signals)
    }
    this.#logBudget()
    setTimeout(() => {
      if (this.#startUp.called || this.#state.name !== 'starting' || !this.hasAdded()) return
      const waited = formatDuration(SLOW_START_UP_MS)
      this.log.warn(`not ready after ${waited}: call "await life.start()" when start-up is done`)
    }, SLOW_START_UP_MS).unref()
  }

  /** Applies the app's options to a lifecycle that the preload has created. A stop under way keeps its deadlines. */
  configure(options: LifecycleOptions): void {
    const signals = resolveSignals(options.signals, process.env)
    const budget = resolveBudget(options, environment())
    Object.assign(this.log, createLog(options.logger))
    this.#process?.listenTo(signals)
    if ('stop' in this.#state || JSON.stringify(budget) === JSON.stringify(this.budget)) return
    this.budget = budget
    this.#logBudget()
  }

  get hasStopped(): boolean {
    return this.#state.name === 'stopped'
  }

  readonly timeLeft = (): number => ('stop' in this.#state ? this.#state.stop.timeLeft() : Number.POSITIVE_INFINITY)

  /** Makes a component or a step take part in the stop. */
  join(component: Component): Member {
    const state = this.#state
    if (state.name === 'stopped') {
      const message = `"${component.name}" was added after the stop. Create a new lifecycle.`
      throw new LameduckError('LAMEDUCK_STOPPED', message)
    }
    const member = this.#memberFor(component)
    component.attach?.(member.context)
    // Attaching may have replaced one of the preload's components, and so have freed its name.
    member.name = uniqueName(component.name, this.#members)
    this.#members.push(member)
    if (state.name === 'stopping') state.stop.catchUp(member)
    return member
  }

  /** Joins a component, and starts it if the service is running. */
  add(component: Component, origin: 'added' | 'found' = 'added'): void {
    const member = this.join(component)
    this.components.set(component, origin)
    if (this.#state.name !== 'running') return
    this.trackedWork.run(`start of ${member.name}`, member.call('start')).catch(member.context.fail)
  }

  /** Whether the app itself has added a component that passes this test. */
  hasAdded(matches: (component: Component) => unknown = () => true): boolean {
    return [...this.components].some(([component, origin]) => origin === 'added' && matches(component))
  }

  remove(component: Component): void {
    const index = this.#members.findIndex((member) => member.component === component)
    if (this.components.delete(component)) this.#members.splice(index, 1)
  }

  start(): Promise<void> {
    return this.#startUp.run(async () => {
      try {
        for (const member of this.#members) {
          if (this.#state.name === 'starting') await member.call('start')
        }
      } catch (error) {
        if (!causedBy(this.stopping.signal, error)) throw error
      }
      if (this.#state.name !== 'starting') return
      this.#state = { name: 'running' }
      this.log.info('ready')
      this.readiness.set('started', true)
    })
  }

  shutdown(reason: string): Promise<Report> {
    this.#beginStop(reason)?.handlers?.releaseCaller()
    return this.#outcome.promise
  }

  /** An error has been thrown that would have ended the process with this code. */
  crash(error: unknown, exitCode: number): void {
    // Start-up that obeys `life.stopping` ends in an uncaught abort, which is no crash. Nor is it a clean
    // exit: the abort may have come from a side task, with the rest of start-up still under way.
    if (!this.#startUp.called && causedBy(this.stopping.signal, error)) {
      this.log.info('start-up was aborted by the stop')
      this.#startUp.abort()
      return
    }
    this.#ledger.fail('process', this.#stage(), error, { uncaught: true })
    if (this.#state.name === 'stopped') {
      this.#process?.exit.afterOutput(exitCode, Math.min(this.#state.stop.timeToExit(), LAST_OUTPUT_MS))
    }
    const state = this.#beginStop('uncaught-error', { crashed: true })
    if (state) state.crashCode ??= exitCode
  }

  #logBudget(): void {
    const { gracePeriod, source, drainDelay, drainLimit } = this.budget
    const fields = { gracePeriod, source, drainDelay, drainLimit }
    this.log.info(`starting: grace period ${formatDuration(gracePeriod)} (${source})`, fields)
    const warning = describeMissingGracePeriod(environment())
    if (warning) this.log.warn(warning)
  }

  #memberFor(component: Component): Member {
    const service = this
    const context: ComponentContext = {
      get budget() {
        return service.budget
      },
      log: this.log,
      stopping: this.stopping.signal,
      aborting: this.aborting.signal,
      timeLeft: this.timeLeft,
      reason: () => ('stop' in this.#state ? this.#state.reason : undefined),
      readiness: () => this.readiness.evaluate(),
      requestArrived: () => this.#traffic.arrived(this.#clock.now()),
      countInFlight: () => this.#ledger.countInFlight(this.#members),
      on: (name, listener) => this.events.on(name, listener),
      fail: (error) => {
        this.#ledger.fail(member.name, this.#stage(), error)
        this.#beginStop('component-failed')
      },
    }
    const member = new Member(component.name, component, context)
    return member
  }

  #stage(): Failure['phase'] {
    return 'stop' in this.#state ? this.#state.stop.phase : this.#state.name
  }

  /** Begins the stop unless it has begun. Returns its state, or undefined once it is over. */
  #beginStop(reason: string, { signal, crashed }: { signal?: Signal; crashed?: boolean } = {}): Stopping | undefined {
    // After a signal the app may still be on its way to life.start(). After any other cause it will not get there.
    if (!signal && (crashed || !this.#startUp.called)) this.#startUp.end()
    if (this.#state.name === 'stopped') return undefined
    if (this.#state.name === 'stopping') {
      this.#state.signal ??= signal
      return this.#state
    }

    this.#process?.ignoreBrokenOutput()
    const primary = this.#process && hasWorkers() ? this.#process : undefined
    const handlers = signal && primary?.handlersOf(signal)
    if (primary) this.add(clusterWorkers(signal ?? primary.usualSignal, handlers), 'found')
    const isRouted =
      this.#members.some(({ component }) => component.serves) && (this.readiness.everReady || this.#traffic.hasArrived)
    const isCtrlC = signal === 'SIGINT' && inDevelopersTerminal()
    const stop = new Stop({
      clock: this.#clock,
      reason,
      budget: this.budget,
      deadlines: crashed ? crashDeadlines(this.budget) : this.budget.deadlines,
      drains: isRouted && !crashed && !isCtrlC,
      startUp: this.#startUp.pending,
      members: this.#members,
      tracked: this.#tracked,
      traffic: this.#traffic,
      stopWork: () => this.stopping.abort(new DOMException('The service is stopping', 'AbortError')),
      abortWork: () => {
        this.aborting.abort(new DOMException('The grace period is nearly over', 'AbortError'))
        // The work that is left may be waiting for them, as a long poll does that the app answers at its shutdown.
        this.#handlersOf(state)?.call(this.#memberFor({ name: HANDLERS }).context)
      },
      beforeClose: () => this.#addSignalHandlers(state),
      afterClose: async (timeLeftMs) => {
        const stuck = await this.#process?.exit.threadPool.stuckAfter(timeLeftMs)
        if (stuck) this.#ledger.fail('thread pool', 'close', `${stuck} did not end in time`)
      },
      exitCode: (clean) => this.#exitCode(state, clean),
      ledger: this.#ledger,
      log: this.log,
      events: this.events,
    })
    const state: Stopping = { name: 'stopping', stop, reason, signal, handlers }
    this.#state = state
    // Counted first: work may end synchronously when it hears of the stop.
    const inFlight = this.#ledger.countAtSignal(this.#members)
    this.readiness.set('stopping', true)
    stop.run(inFlight).then((report) => this.#end(state, report))
    return state
  }

  #handlersOf(state: Stopping): SignalHandlers | undefined {
    state.handlers ??= state.signal && this.#process?.handlersOf(state.signal, this.preload?.appIsClosing)
    return state.handlers
  }

  /** Steps close last to first, so the handlers are called before every other step, and waited for after them all. */
  #addSignalHandlers(state: Stopping): void {
    const handlers = this.#handlersOf(state)
    if (!handlers) return
    const step = (close: Component['close']) =>
      Object.assign(this.#memberFor({ name: HANDLERS, close }), { holdsProcess: false })
    this.#members.push(step((context) => handlers.run(context)))
    this.#members.unshift(step((context) => handlers.awaitRest(context, !this.preload)))
  }

  #exitCode({ stop, reason, signal, handlers, crashCode }: Stopping, clean: boolean): number {
    // The preload may have found no more than the metrics port of a batch job, which the signal has now cut short.
    const mayBeJob = this.preload?.handedToApp === false && !handlers && !this.#traffic.hasArrived
    const isScript = this.components.size === 0 || (mayBeJob && hasOtherWork())
    const interruptedScript = isScript && !this.trackedWork.usedSince(stop.began)
    if (signal === reason && (interruptedScript || this.#startUp.aborted)) return exitCodeOf(signal)
    if (!clean) return crashCode ?? handlers?.failureCode ?? 1
    const code = Number((this.#process && process.exitCode) || 0)
    return signal && code === exitCodeOf(signal) ? 0 : code
  }

  async #end({ stop, reason }: Stopping, report: Report): Promise<void> {
    // A script that has ended by itself keeps the exit code that Node gives it.
    const endedByItself = reason === 'out-of-work' && report.exitCode === 0
    this.#state = { name: 'stopped', stop, reason, endedByItself }
    this.#outcome.resolve(report)
    if (!this.#process || endedByItself) return
    // Callers of shutdown() get a turn to print their report.
    await nextTurn()
    await this.#process.exit.afterOutput(report.exitCode, stop.timeToExit())
  }

  #processListener(): ProcessListener {
    return {
      signalled: (signal) => {
        // A script's close step may have left a handle open, and with it the process.
        if (this.#state.name === 'stopped' && this.#state.endedByItself) this.#process?.exit.now(exitCodeOf(signal))
        this.#beginStop(signal, { signal })
      },
      crashed: (error, exitCode) => this.crash(error, exitCode),
      ranOutOfWork: () => {
        this.#startUp.end()
        this.#beginStop('out-of-work')
      },
      unfinished: () => {
        const stage = this.#stage()
        const hasSteps = this.#members
          .filter(({ component }) => this.components.get(component) !== 'found')
          .some((member) => member.awaits('flush') || member.awaits('close') || member.awaits('exit'))
        if (!('stop' in this.#state)) {
          return hasSteps ? { when: 'with no stop, so nothing was closed', losesWork: false } : undefined
        }
        const losesWork = hasSteps || this.#members.some((member) => this.#ledger.isBusy(member))
        return stage === 'exit' ? undefined : { when: `in the ${stage} phase`, losesWork }
      },
    }
  }
}
