import { setMaxListeners } from 'node:events'
import { setImmediate as nextTurn } from 'node:timers/promises'
import { formatDuration } from '../common/duration.js'
import { causedBy, LameduckError } from '../common/errors.js'
import { deferred } from '../common/wait.js'
import { type Budget, crashDeadlines, logBudget, resolveBudget } from './budget.js'
import type { Component, ComponentContext } from './component.js'
import { Events } from './events.js'
import { createLog, type Log } from './log.js'
import { type ComponentOrigin, Member, MemberList } from './members.js'
import { clusterWorkers, hasWorkers } from './process/cluster-primary.js'
import { type ProcessListener, ProcessOwner } from './process/owner.js'
import type { SignalHandlers } from './process/signal-handlers.js'
import { exitCodeOf, resolveSignals, type Signal } from './process/signals.js'
import { environment, inDevelopersTerminal } from './process/terminal.js'
import { ReadinessState } from './readiness.js'
import type { Failure, Report } from './report.js'
import { ReportBuilder } from './report-builder.js'
import { chooseExitCode, type PreloadFacts, type ServiceState, type StoppingState } from './service-state.js'
import { ServiceStartUp } from './start-up.js'
import { StopSequence } from './stop.js'
import { type StopClock, systemClock } from './stop-plan.js'
import { attachTimeLeft } from './time-left.js'
import { TrackedWork } from './tracked.js'
import { TrafficMonitor } from './traffic.js'
import type { LifecycleOptions } from './types.js'

const SLOW_START_UP_MS = 10_000
/** After an uncaught error that follows the stop, the exit waits this long for the log to be written. */
const MAX_OUTPUT_WAIT_MS = 1000
const HANDLERS_STEP_NAME = 'signal handlers'

/** The state behind a `Lifecycle`: its members, and its way from start-up through the stop to the exit. */
export class ManagedService {
  budget: Budget
  readonly log: Log
  readonly events: Events
  readonly readiness: ReadinessState
  readonly trackedWork = new TrackedWork()
  readonly stopping = new AbortController()
  readonly aborting = new AbortController()
  readonly members = new MemberList()
  /** The preload sets this field. An app under the preload expects to end its process by its own means. */
  preload: PreloadFacts | undefined
  readonly #clock: StopClock
  readonly #reportBuilder: ReportBuilder
  readonly #traffic = new TrafficMonitor()
  readonly #tracked: Member
  readonly #startUp = new ServiceStartUp()
  readonly #outcome = deferred<Report>()
  readonly #process: ProcessOwner | undefined
  #state: ServiceState = { name: 'starting' }

  constructor(options: LifecycleOptions, clock = systemClock) {
    this.#clock = clock
    this.budget = resolveBudget(options, environment())
    this.log = createLog(options.logger)
    const signals = options.signals === false ? undefined : resolveSignals(options.signals, process.env)
    this.events = new Events(this.log)
    this.#reportBuilder = new ReportBuilder(this.log, this.events)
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
    logBudget(this.budget, environment(), this.log)
    setTimeout(() => {
      if (this.#startUp.called || this.#state.name !== 'starting' || !this.members.hasAdded()) return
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
    logBudget(this.budget, environment(), this.log)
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
    // The name is chosen only now, because `attach` may have replaced a preload's component and so freed its name.
    this.members.add(member)
    if (state.name === 'stopping') state.stop.catchUp(member)
    return member
  }

  /** Joins a component, and starts it if the service is running. */
  add(component: Component, origin: ComponentOrigin = 'added'): void {
    const member = this.join(component)
    this.members.origins.set(component, origin)
    if (this.#state.name !== 'running') return
    this.trackedWork.run(`start of ${member.name}`, member.call('start')).catch(member.context.fail)
  }

  start(): Promise<void> {
    return this.#startUp.run(async () => {
      try {
        for (const member of this.members.all) {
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

  /** Handles an uncaught error that would have ended the process with `exitCode`. */
  crash(error: unknown, exitCode: number): void {
    // Start-up that obeys `life.stopping` ends in an uncaught abort, which is not a crash. It is not a clean exit
    // either, because the abort may have come from a side task while the rest of start-up was under way.
    if (!this.#startUp.called && causedBy(this.stopping.signal, error)) {
      this.log.info('start-up was aborted by the stop')
      this.#startUp.abort()
      return
    }
    this.#reportBuilder.fail('process', this.#currentPhase(), error, { uncaught: true })
    if (this.#state.name === 'stopped') {
      this.#process?.exit.afterOutput(exitCode, Math.min(this.#state.stop.timeToExit(), MAX_OUTPUT_WAIT_MS))
    }
    const state = this.#beginStop('uncaught-error', { crashed: true })
    if (state) state.crashCode ??= exitCode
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
      countInFlight: () => this.#reportBuilder.countInFlight(this.members.all),
      on: (name, listener) => this.events.on(name, listener),
      fail: (error) => {
        this.#reportBuilder.fail(member.name, this.#currentPhase(), error)
        this.#beginStop('component-failed')
      },
    }
    const member = new Member(component.name, component, context)
    return member
  }

  #currentPhase(): Failure['phase'] {
    return 'stop' in this.#state ? this.#state.stop.phase : this.#state.name
  }

  /** Begins the stop unless it has begun. Returns the stop's state, or undefined once the stop is over. */
  #beginStop(
    reason: string,
    { signal, crashed }: { signal?: Signal; crashed?: boolean } = {},
  ): StoppingState | undefined {
    // After a signal the app may still reach life.start(), so the stop waits for that. After any other cause it does
    // not.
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
      this.members.all.some(({ component }) => component.serves) &&
      (this.readiness.everReady || this.#traffic.hasArrived)
    const isCtrlC = signal === 'SIGINT' && inDevelopersTerminal()
    const stop = new StopSequence({
      clock: this.#clock,
      reason,
      budget: this.budget,
      deadlines: crashed ? crashDeadlines(this.budget) : this.budget.deadlines,
      shouldDrain: isRouted && !crashed && !isCtrlC,
      startUp: this.#startUp.pending,
      members: this.members.all,
      tracked: this.#tracked,
      traffic: this.#traffic,
      stopWork: () => this.stopping.abort(new DOMException('The service is stopping', 'AbortError')),
      abortWork: () => {
        this.aborting.abort(new DOMException('The grace period is nearly over', 'AbortError'))
        // The remaining work may be waiting for the app's signal handlers, as a long poll does that a handler answers.
        this.#handlersOf(state)?.call(this.#memberFor({ name: HANDLERS_STEP_NAME }).context)
      },
      beforeClose: () => this.#addSignalHandlers(state),
      afterClose: async (timeLeftMs) => {
        const stuck = await this.#process?.exit.threadPool.stuckAfter(timeLeftMs)
        if (stuck) this.#reportBuilder.fail('thread pool', 'close', `${stuck} did not end in time`)
      },
      exitCode: (clean) => this.#exitCode(state, clean),
      reportBuilder: this.#reportBuilder,
      log: this.log,
      events: this.events,
    })
    const state: StoppingState = { name: 'stopping', stop, reason, signal, handlers }
    this.#state = state
    // The work is counted first, because it may end synchronously when it hears of the stop.
    const inFlight = this.#reportBuilder.countAtSignal(this.members.all)
    this.readiness.set('stopping', true)
    stop.run(inFlight).then((report) => this.#end(state, report))
    return state
  }

  #handlersOf(state: StoppingState): SignalHandlers | undefined {
    state.handlers ??= state.signal && this.#process?.handlersOf(state.signal, this.preload?.appIsClosing)
    return state.handlers
  }

  /** Steps close last to first, so the handlers are called before every other step, and waited for after the last. */
  #addSignalHandlers(state: StoppingState): void {
    const handlers = this.#handlersOf(state)
    if (!handlers) return
    const step = (close: Component['close']) =>
      Object.assign(this.#memberFor({ name: HANDLERS_STEP_NAME, close }), { holdsProcess: false })
    this.members.all.push(step((context) => handlers.callAndWait(context)))
    this.members.all.unshift(step((context) => handlers.awaitRemainingWork(context, !this.preload)))
  }

  #exitCode(state: StoppingState, clean: boolean): number {
    return chooseExitCode(state, {
      clean,
      preload: this.preload,
      ownsProcess: this.#process !== undefined,
      hasComponents: this.members.origins.size > 0,
      hasServedRequests: this.#traffic.hasArrived,
      hasTrackedWork: this.trackedWork.usedSince(state.stop.began),
      startUpAborted: this.#startUp.aborted,
    })
  }

  async #end({ stop, reason }: StoppingState, report: Report): Promise<void> {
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
        const phase = this.#currentPhase()
        const hasSteps = this.members.hasStepsLeft()
        if (!('stop' in this.#state)) {
          return hasSteps ? { when: 'with no stop, so nothing was closed', losesWork: false } : undefined
        }
        const losesWork = hasSteps || this.members.all.some((member) => this.#reportBuilder.isBusy(member))
        return phase === 'exit' ? undefined : { when: `in the ${phase} phase`, losesWork }
      },
    }
  }
}
